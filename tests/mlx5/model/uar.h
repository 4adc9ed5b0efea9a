// Doorbell pages.
#pragma once

#include "tests/mlx5/model/model.h"

#pragma GCC visibility push(hidden)

// Fetches the WQEs of the device's SQs if a doorbell has rung, and returns whether one had.
bool uar_take_doorbells(struct device *device);

// Looks for writes that missed the doorbell register.
void uar_check_pages(void);

#pragma GCC visibility pop
