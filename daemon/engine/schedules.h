// What an engine adds to the lines that the ports made.
#pragma once

#include "daemon/config/spec.h"
#include "daemon/engine/queue_map.h"

enum { MAX_SCHEDULED_MTU = 9600 };

// The slots of its line.
u32 schedule_slots(const struct schedule_spec *schedule);

// Gives a worker the line of that number. Its pool is schedule_slots of the queue's bounce slots.
bool queue_map_add_timed_queue(struct queue_map *queue_map, u32 worker, u32 number,
                               const struct schedule_spec *schedule, u32 queue, u64 pool,
                               struct error *error);

// The bytes that these plans need in the memory nearest to them; 0 if they have no lines.
size_t schedules_bytes(const struct worker_config *configs, u32 count);

// Completes the lines of plans that run on one device, in cleared memory. `clock` is NULL unless
// that is the GPU, and it returns whether the launch needs a timer as its last block.
bool schedules_lay_out(struct worker_config *configs, u32 count, void *memory,
                       struct clock_link *clock);

u32 schedules_deadline_ring_count(const struct worker_config *configs, u32 count);
