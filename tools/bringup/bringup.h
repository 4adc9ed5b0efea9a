// For the first run on real hardware: tries the ConnectX path a layer at a time, so that the first
// failure names the layer at fault, and prints a report.
#pragma once

#include "daemon/engine/device.h"

struct bringup_request {
    char *const *interfaces; // two
    struct device_request device;
    u32 frames;
};

// Returns the exit status.
int bringup_run(const struct bringup_request *request);

struct layer {
    const char *name;
    bool on_gpu, host_memory, cpu_doorbell, timed;
};

// Tries one layer. Leaves what it found, or why it failed, in `finding`.
bool probe_layer(const struct bringup_request *request, const struct layer *layer,
                 const struct device *device, struct error *finding);
