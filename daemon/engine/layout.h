// How a worker's job is divided, and the parts that result.
#pragma once

#include "daemon/config/device_request.h"
#include "daemon/engine/queue_map.h"

u32 layout_parts(struct layout layout);
// How many of a worker's parts run on the engine's device. The others are CPU threads.
u32 layout_parts_on_device(struct layout layout);

// The most buffers that one worker holds outside its queues' rings.
u32 layout_buffers_held(struct layout layout);

size_t layout_semaphore_bytes(struct layout layout, u32 workers);

// Configures every part of every worker, with the parts on the device first, and joins them through
// `semaphores`, which is cleared memory.
void layout_make_configs(struct layout layout, const struct queue_map *queue_map, u8 *semaphores,
                         struct worker_config *configs);
