// For the first run on real hardware: tries the ConnectX path a layer at a time, so that the first
// failure names the layer at fault, and prints a report.
#pragma once

#include "daemon/engine/device.h"

// Sends `frames` each way between the two interfaces, in each layer. Returns the exit status.
int bringup_run(char *const *interfaces, u32 frames, struct device_request request);

struct layer {
    const char *name;
    bool on_gpu, host_memory, cpu_doorbell, timed;
};

// Tries one layer. Leaves what it found, or why it failed, in `finding`.
bool probe_layer(char *const *interfaces, u32 frames, const struct layer *layer,
                 const struct device *device, struct error *finding);
