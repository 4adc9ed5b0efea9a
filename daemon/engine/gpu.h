// What the rest of the daemon asks of a GPU beyond running workers. A build without CUDA answers
// each with an error.
#pragma once

#include "daemon/base/memory.h"
#include "daemon/engine/device.h"
#include "kernels/gpu_kernels.h"

// Fills in the requested GPU, or the first usable one.
bool gpu_find(struct device_request request, struct device *device, struct error *error);

// The time in which the whole GPU reads these frames from `memory` once, doing nothing else.
// No engine may be running.
bool gpu_time_reading(const struct device *device, struct region memory,
                      const struct frame_extent *frames, u32 count, double *seconds,
                      struct error *error);
