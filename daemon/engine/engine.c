#include <stdlib.h>

#include "daemon/base/words.h"
#include "daemon/engine/backend.h"

// Tests set this, so that no kernel outlives a test that hangs.
static u64 worker_lifetime_ns(void) {
    const char *text = getenv("GPUWIRE_WORKER_LIFETIME");
    u64 seconds;
    return text && parse_number(text, &seconds) ? seconds * NS_PER_S : 0;
}

static bool map_supervision(struct engine *engine, struct error *error) {
    struct wiring *wiring = engine->wiring;
    size_t counter_bytes = round_up(engine->program->counter_count * sizeof(u64), 128);
    size_t worker_bytes = sizeof(struct worker_link) + counter_bytes;
    if (!region_map(&engine->supervision, wiring->worker_count * worker_bytes, error))
        return false;
    for (u32 i = 0; i < wiring->worker_count; i++) {
        struct worker_plan *plan = &wiring->plans[i];
        plan->link = (struct worker_link *)((char *)engine->supervision.start + i * worker_bytes);
        plan->published_counters = (u64 *)(plan->link + 1);
        plan->lifetime_ns = worker_lifetime_ns();
    }
    return true;
}

static u32 workers_in_state(const struct engine *engine, enum worker_state state) {
    u32 count = 0;
    for (u32 i = 0; i < engine->wiring->worker_count; i++)
        count += outside_acquire(&engine->wiring->plans[i].link->state) == state;
    return count;
}

static void order_workers(struct engine *engine, enum worker_order order) {
    outside_release_fence();
    for (u32 i = 0; i < engine->wiring->worker_count; i++)
        outside_store(&engine->wiring->plans[i].link->order, order);
}

static bool await_workers(struct engine *engine, struct error *error) {
    enum { PATIENCE_S = 60 }; // a new GPU first compiles the PTX
    u64 deadline = monotonic_ns() + PATIENCE_S * NS_PER_S;
    while (workers_in_state(engine, WORKER_STARTING)) {
        if (!engine_check(engine, error))
            return false;
        if (monotonic_ns() > deadline)
            return fail(error,
                        "%u workers did not start within %d s; is something else using the GPU?",
                        workers_in_state(engine, WORKER_STARTING), PATIENCE_S);
        sleep_ns(100 * NS_PER_US);
    }
    return true;
}

struct engine *engine_start(const struct device *device, const struct program *program,
                            struct wiring *wiring, struct error *error) {
    if (!device_has_room(device, wiring->worker_count, error))
        return NULL;
    struct engine *engine = allocate(1, sizeof *engine);
    engine->device = device;
    engine->program = program;
    engine->wiring = wiring;
    if (map_supervision(engine, error)) {
        engine->backend = device->kind == DEVICE_GPU ? &gpu_backend : &cpu_backend;
        if (engine->backend->start(engine, error) && await_workers(engine, error))
            return engine;
    }
    engine_free(engine);
    return NULL;
}

bool engine_check(struct engine *engine, struct error *error) {
    if (engine->failed)
        return fail(error, "%s", engine->failure.text);
    if (workers_in_state(engine, WORKER_EXPIRED))
        return fail(error, "the workers reached the lifetime set by GPUWIRE_WORKER_LIFETIME");
    return true;
}

void engine_drain(struct engine *engine) {
    order_workers(engine, ORDER_DRAIN);
}

bool engine_drained(const struct engine *engine) {
    return workers_in_state(engine, WORKER_STOPPED) == engine->wiring->worker_count;
}

void engine_stop(struct engine *engine) {
    if (!engine->backend)
        return;
    order_workers(engine, ORDER_STOP);
    engine->backend->finish(engine);
    engine->backend = NULL;
}

u64 engine_worker_count_of(const struct engine *engine, u32 worker, u32 counter) {
    return outside_load_u64(&engine->wiring->plans[worker].published_counters[counter]);
}

u64 engine_count_of(const struct engine *engine, u32 counter) {
    u64 total = 0;
    for (u32 worker = 0; worker < engine->wiring->worker_count; worker++)
        total += engine_worker_count_of(engine, worker, counter);
    return total;
}

void engine_free(struct engine *engine) {
    if (!engine)
        return;
    engine_stop(engine);
    region_unmap(&engine->supervision);
    free(engine);
}

const struct device *engine_device(const struct engine *engine) {
    return engine->device;
}

u32 engine_worker_count(const struct engine *engine) {
    return engine->wiring->worker_count;
}
