// For the first run on real hardware: tries the ConnectX path a layer at a time, so that the first
// failure names the layer at fault, and prints a report.
#pragma once

#include "daemon/engine/device.h"

struct bringup_request {
    const char *interfaces[2];
    struct device_request device;
    u32 frames;
};

// Returns the exit status.
int bringup_run(const struct bringup_request *request);
