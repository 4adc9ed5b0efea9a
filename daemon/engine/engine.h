// Runs a program's workers on a device, and supervises them.
#pragma once

#include "daemon/engine/device.h"
#include "daemon/engine/wiring.h"

struct engine;

// Returns once every worker is polling, or NULL. The arguments must outlive the engine.
struct engine *engine_start(const struct device *device, const struct program *program,
                            struct wiring *wiring, struct error *error);

// Returns false, with the cause, once the workers have died.
bool engine_check(struct engine *engine, struct error *error);

// Asks the workers to leave once their queues are empty.
void engine_drain(struct engine *engine);
bool engine_drained(const struct engine *engine);

// Ends the workers at once. Their counters are then final.
void engine_stop(struct engine *engine);

// As last published: a millisecond or so behind, and never falling.
u64 engine_worker_count_of(const struct engine *engine, u32 worker, u32 counter);
u64 engine_count_of(const struct engine *engine, u32 counter);

void engine_free(struct engine *engine);

const struct device *engine_device(const struct engine *engine);
u32 engine_worker_count(const struct engine *engine);
