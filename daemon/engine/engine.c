#include <stdlib.h>
#include <sys/mman.h>

#include "daemon/base/words.h"
#include "daemon/engine/backend.h"
#include "daemon/engine/gpu.h"

// Tests set this, so that no kernel outlives a test that hangs.
static u64 worker_lifetime_ns(void) {
    const char *text = getenv("GPUWIRE_WORKER_LIFETIME");
    u64 seconds;
    return text && parse_number(text, &seconds) ? seconds * NS_PER_S : 0;
}

static bool make_common(struct engine *engine, struct error *error) {
    const struct device *device = engine->device;
    struct region *memory = &engine->common_memory;
    if (!common_shape_of(device, engine->program, engine->wiring, &engine->common_shape, error))
        return false;
    size_t bytes = common_bytes(&engine->common_shape);
    if (!(device->kind == DEVICE_GPU ? gpu_memory_allocate(device, bytes, memory, error)
                                     : region_map(memory, bytes, error)))
        return fail_within(error, "a table of %u flows needs %zu MiB; set a smaller engine.flows",
                           engine->common_shape.flows, bytes >> 20);
    if (device->kind != DEVICE_GPU && engine->wiring->repeatable) // a short capture touches little
        madvise(memory->start, memory->bytes, MADV_NOHUGEPAGE);
    return true;
}

static bool make_plans(struct engine *engine, struct error *error) {
    const struct device *device = engine->device;
    u32 workers = engine->wiring->worker_count;
    u32 count = workers * layout_parts(device->layout);
    size_t counter_bytes = round_up(engine->program->counter_count * sizeof(u64), 128);
    size_t plan_bytes = sizeof(struct worker_link) + counter_bytes;
    size_t semaphore_bytes = layout_semaphore_bytes(device->layout, workers);
    bool on_gpu = device->kind == DEVICE_GPU && device->layout.kind == LAYOUT_SPLIT;
    if (!region_map(&engine->supervision, count * plan_bytes + (on_gpu ? 0 : semaphore_bytes),
                    error) ||
        (on_gpu && !gpu_memory_allocate(device, semaphore_bytes, &engine->gpu_semaphores, error)))
        return false;

    u8 *next = engine->supervision.start;
    engine->plans = allocate(count, sizeof *engine->plans);
    engine->plan_count = count;
    layout_make_plans(device->layout, engine->wiring,
                      on_gpu ? engine->gpu_semaphores.start : next + count * plan_bytes,
                      engine->plans);
    for (u32 i = 0; i < count; i++, next += plan_bytes) {
        struct worker_plan *plan = &engine->plans[i];
        plan->link = (struct worker_link *)next;
        plan->published_counters = (u64 *)(plan->link + 1);
        plan->lifetime_ns = worker_lifetime_ns();
        plan->repeatable = engine->wiring->repeatable;
        plan->common = common_lay_out(&engine->common_shape, engine->common_memory.start);
    }
    return true;
}

static bool start_crews(struct engine *engine, struct error *error) {
    const struct device *device = engine->device;
    u32 on_gpu = 0;
    if (device->kind == DEVICE_GPU) {
        on_gpu = engine->wiring->worker_count * layout_parts_on_device(device->layout);
        engine->gpu = (struct crew){&gpu_backend, NULL, engine, engine->plans, on_gpu};
        if (!gpu_backend.start(&engine->gpu, error))
            return false;
    }
    engine->cpu = (struct crew){&cpu_backend, NULL, engine, engine->plans + on_gpu,
                                engine->plan_count - on_gpu};
    return cpu_backend.start(&engine->cpu, error);
}

static void finish_crew(struct crew *crew) {
    if (crew->backend)
        crew->backend->finish(crew);
    crew->backend = NULL;
}

static u32 workers_in_state(const struct engine *engine, enum worker_state state) {
    u32 count = 0;
    for (u32 i = 0; i < engine->plan_count; i++)
        count += outside_acquire(&engine->plans[i].link->state) == state;
    return count;
}

static void order_workers(struct engine *engine, enum worker_order order) {
    outside_release_fence();
    for (u32 i = 0; i < engine->plan_count; i++)
        outside_store(&engine->plans[i].link->order, order);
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
    if (make_common(engine, error) && make_plans(engine, error) && start_crews(engine, error) &&
        await_workers(engine, error))
        return engine;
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
    return workers_in_state(engine, WORKER_STOPPED) == engine->plan_count;
}

void engine_stop(struct engine *engine) {
    order_workers(engine, ORDER_STOP);
    finish_crew(&engine->cpu);
    finish_crew(&engine->gpu);
}

// A worker's parts lie a whole number of workers apart.
u64 engine_worker_count_of(const struct engine *engine, u32 worker, u32 counter) {
    u64 total = 0;
    for (u32 i = worker; i < engine->plan_count; i += engine->wiring->worker_count)
        total += outside_load_u64(&engine->plans[i].published_counters[counter]);
    return total;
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
    if (engine->gpu_semaphores.start)
        gpu_memory_free(&engine->gpu_semaphores);
    if (engine->device->kind == DEVICE_GPU && engine->common_memory.start)
        gpu_memory_free(&engine->common_memory);
    region_unmap(&engine->common_memory);
    region_unmap(&engine->supervision);
    free(engine->plans);
    free(engine);
}

const struct device *engine_device(const struct engine *engine) {
    return engine->device;
}

u32 engine_worker_count(const struct engine *engine) {
    return engine->wiring->worker_count;
}
