// Sets up the workers' timed queues: the ports add them, and the engine gives them memory.
#pragma once

#include "daemon/config/spec.h"
#include "daemon/engine/queue_map.h"

enum { MAX_SCHEDULED_MTU = 9600 };

// The number of slots in the schedule's timed queue.
u32 schedule_slots(const struct schedule_spec *schedule);

// Adds a worker's timed queue of that number. `pool` has schedule_slots bounce slots of the queue.
bool queue_map_add_timed_queue(struct queue_map *queue_map, u32 worker, u32 number,
                               const struct schedule_spec *schedule, u32 queue, u64 pool,
                               struct error *error);

// The device memory that these workers need; 0 if they have no timed queues.
size_t schedules_bytes(const struct worker_config *configs, u32 count);

// Lays out the timed queues of one device's workers in cleared memory, and returns the number of
// deadline rings. `clock` is NULL unless the device is a GPU.
u32 schedules_lay_out(struct worker_config *configs, u32 count, void *memory,
                      struct clock_link *clock);
