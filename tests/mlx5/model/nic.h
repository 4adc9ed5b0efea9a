// The thread that plays the hardware of every device.
#pragma once

#include "tests/mlx5/model/model.h"

#pragma GCC visibility push(hidden)

// Called with the lock held. The thread runs for as long as a context is open.
void nic_start(void);

// Called without the lock. Waits for the thread if it has been left with no context.
void nic_join_if_unused(void);

// Brings the report and the capture files up to date.
void nic_publish(void);

#pragma GCC visibility pop
