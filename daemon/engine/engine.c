#include <stdlib.h>

#include "daemon/base/words.h"
#include "daemon/engine/flows.h"
#include "daemon/engine/gpu.h"

// Tests set this, so that no kernel outlives a test that hangs.
static u64 worker_lifetime_ns(void) {
    const char *text = getenv("GPUWIRE_WORKER_LIFETIME");
    u64 seconds;
    return text && parse_number(text, &seconds) ? seconds * NS_PER_S : 0;
}

// The first pass only measures the memory that the parts share.
static bool make_configs(struct engine *engine, struct error *error) {
    const struct device *device = engine->device;
    u32 count = engine->queue_map->worker_count * layout_parts(engine->layout);
    size_t link_bytes = round_up((count + 1) * sizeof(struct worker_link), 256);
    struct layout_memory memory = {0};
    engine->configs = allocate(count, sizeof *engine->configs);
    layout_make_configs(engine->layout, engine->queue_map, &memory, engine->configs);
    if (!region_map(&engine->supervision, link_bytes + memory.host.bytes, error) ||
        !(device->kind == DEVICE_GPU
              ? gpu_memory_allocate(device->number, memory.device.bytes, &engine->parts_memory,
                                    error)
              : region_map_lazily(&engine->parts_memory, memory.device.bytes, error)))
        return false;

    struct worker_link *links = engine->supervision.start;
    bool has_watchdog = device->kind == DEVICE_GPU && engine->queue_map->supervised;
    engine->watchdog = has_watchdog ? links + count : NULL;
    engine->heartbeats = allocate(count, sizeof *engine->heartbeats);
    engine->config_count = count;
    memory.device.start = engine->parts_memory.start;
    memory.host.start = (u8 *)links + link_bytes;
    layout_make_configs(engine->layout, engine->queue_map, &memory, engine->configs);
    for (u32 i = 0; i < count; i++) {
        struct worker_config *config = &engine->configs[i];
        config->link = &links[i];
        config->lifetime_ns = worker_lifetime_ns();
        config->repeatable = engine->queue_map->repeatable;
        config->engine_state = flows_engine_state(engine);
        config->engine_state.mode = engine->mode;
        config->engine_state.workers = engine->queue_map->worker_count;
        config->engine_state.repeatable = config->repeatable;
        config->engine_state.has_one_part = !engine->layout.processors;
    }
    return true;
}

static bool open_backend(struct engine *engine, struct backend *backend,
                         const struct backend_ops *ops, u32 first, u32 count, struct error *error) {
    *backend = (struct backend){.ops = ops,
                                .device = engine->device,
                                .queue_map = engine->queue_map,
                                .configs = engine->configs + first,
                                .threads = allocate(count, sizeof *backend->threads),
                                .count = count,
                                .supervision = engine->supervision,
                                .watchdog = engine->watchdog};
    for (u32 i = 0; i < count; i++)
        backend->threads[i] =
            (struct backend_thread){.backend = backend, .config = &backend->configs[i]};
    return !ops->open || ops->open(backend, error);
}

static u32 configs_in_state(const struct worker_config *configs, u32 count,
                            enum worker_state state) {
    u32 found = 0;
    for (u32 i = 0; i < count; i++)
        found += sys_acquire(&configs[i].link->state) == state;
    return found;
}

static u32 workers_in_state(const struct engine *engine, enum worker_state state) {
    return configs_in_state(engine->configs, engine->config_count, state);
}

bool backend_has_ended(const struct backend *backend) {
    return !configs_in_state(backend->configs, backend->count, WORKER_STARTING) &&
           !configs_in_state(backend->configs, backend->count, WORKER_RUNNING);
}

static bool await_workers(struct engine *engine, struct error *error) {
    enum { TIMEOUT_S = 60 }; // a new GPU first compiles the PTX
    u64 deadline = monotonic_ns() + TIMEOUT_S * NS_PER_S;
    while (workers_in_state(engine, WORKER_STARTING)) {
        if (!engine_check(engine, error))
            return false;
        if (monotonic_ns() > deadline)
            return fail(error,
                        "%u workers did not start within %d s; is something else using the GPU?",
                        workers_in_state(engine, WORKER_STARTING), TIMEOUT_S);
        sleep_ns(100 * NS_PER_US);
    }
    return true;
}

static struct engine *create(const struct device *device, const struct program *program,
                             struct queue_map *queue_map) {
    struct engine *engine = allocate(1, sizeof *engine);
    engine->device = device;
    engine->program = program;
    engine->queue_map = queue_map;
    engine->earlier_counts =
        allocate((size_t)queue_map->worker_count * program->counter_count, sizeof(u64));
    engine->earlier_stats = allocate(queue_map->worker_count, sizeof *engine->earlier_stats);
    return engine;
}

static bool make_block_rings(struct engine *engine, struct error *error) {
    struct block_ring *on_device = NULL;
    if (!block_rings_make(&engine->block_rings, engine->program,
                          engine->gpu.ops ? &engine->gpu : &engine->cpu, &on_device, error))
        return false;
    for (u32 i = 0; i < engine->config_count; i++)
        engine->configs[i].engine_state.block_rings = on_device;
    return true;
}

static bool launch(struct engine *engine, struct error *error) {
    const struct device *device = engine->device;
    bool gpu = device->kind == DEVICE_GPU;
    engine->layout = device_layout_for(device, engine->program, engine->queue_map);
    engine->sized_for_flows = engine->program->needs_flows;
    u32 on_gpu = gpu ? engine->queue_map->worker_count * layout_parts_on_device(engine->layout) : 0;
    return make_configs(engine, error) &&
           (!gpu || open_backend(engine, &engine->gpu, &gpu_backend, 0, on_gpu, error)) &&
           open_backend(engine, &engine->cpu, &cpu_backend, on_gpu, engine->config_count - on_gpu,
                        error) &&
           make_block_rings(engine, error) && engine_load(engine, engine->program, 0, error) &&
           (!gpu || gpu_backend.start(&engine->gpu, error)) &&
           cpu_backend.start(&engine->cpu, error) && await_workers(engine, error);
}

struct engine *engine_create(const struct device *device, const struct program *program,
                             struct queue_map *queue_map, struct error *error) {
    if (!device_has_room(device, queue_map->worker_count, error))
        return NULL;
    struct engine *engine = create(device, program, queue_map);
    if (state_shape_of(device, program, queue_map, &engine->state_shape, error) &&
        flows_prepare_mirror(engine, error))
        return engine;
    engine_free(engine);
    return NULL;
}

bool engine_launch(struct engine *engine, struct error *error) {
    return flows_map(engine, error) && launch(engine, error);
}

struct engine *engine_start(const struct device *device, const struct program *program,
                            struct queue_map *queue_map, struct error *error) {
    struct engine *engine = engine_create(device, program, queue_map, error);
    if (!engine || engine_launch(engine, error))
        return engine;
    engine_free(engine);
    return NULL;
}

// Packets in a failed engine's timed queues were received but got no verdict: count them as drops.
static void count_waiting_as_dropped(const struct program *program, u64 *counts) {
    u64 received = 0;
    u64 decided = 0;
    for (u32 port = 0; port < MAX_PORTS && program->ports[port].counters; port++)
        received += counts[program->ports[port].counters + PORT_RECEIVED];
    for (u32 verdict = 1; verdict < VERDICT_END; verdict++)
        decided += counts[COUNTER_VERDICTS + verdict - 1];
    u64 waiting = received > decided ? received - decided : 0;
    counts[COUNTER_VERDICTS + VERDICT_DROP - 1] += waiting;
    counts[COUNTER_REASONS + REASON_STOPPED - 1] += waiting;
}

static void inherit_counts(struct engine *engine, const struct engine *old,
                           const struct sample *names) {
    const struct program *program = engine->program;
    for (u32 worker = 0; worker < engine->queue_map->worker_count; worker++) {
        u64 *counts = engine->earlier_counts + (size_t)worker * program->counter_count;
        engine->earlier_stats[worker] = engine_worker_stats(old, worker);
        for (u32 i = 0; i < program->counter_count; i++)
            counts[i] = names[i].metric->gauge ? 0 : engine_worker_count_of(old, worker, i);
        if (program->schedules[0])
            count_waiting_as_dropped(program, counts);
    }
}

struct engine *engine_succeed(struct engine *old, const struct sample *names,
                              const struct device *device, enum engine_mode mode,
                              struct error *error) {
    struct engine *engine = create(device, old->program, old->queue_map);
    engine->mode = mode;
    flows_inherit(engine, old);
    inherit_counts(engine, old, names);
    if (launch(engine, error))
        return engine;
    engine_free(engine);
    return NULL;
}

bool engine_check(struct engine *engine, struct error *error) {
    if (engine->gpu.failed)
        return fail(error, "%s", engine->gpu.failure.text);
    if (workers_in_state(engine, WORKER_EXPIRED))
        return fail(error, "the workers reached the lifetime set by GPUWIRE_WORKER_LIFETIME");
    return true;
}

void engine_drain(struct engine *engine) {
    engine->command = COMMAND_DRAIN;
    engine_send_commands(engine);
}

bool engine_drained(const struct engine *engine) {
    return workers_in_state(engine, WORKER_STOPPED) == engine->config_count;
}

static bool halt(struct engine *engine, u64 timeout_ns) {
    if (engine->command != COMMAND_STOP) {
        engine->command = COMMAND_STOP;
        block_rings_abandon(&engine->block_rings);
        engine_send_commands(engine);
        engine->halted = !engine->gpu.ops || gpu_backend.halt(&engine->gpu, timeout_ns);
        engine->halted &= cpu_backend.halt(&engine->cpu, timeout_ns);
    }
    return engine->halted;
}

bool engine_stop(struct engine *engine) {
    return halt(engine, 200 * NS_PER_MS);
}

bool engine_abandon(struct engine *engine) {
    return halt(engine, 0);
}

void engine_free(struct engine *engine) {
    if (!engine || !engine_stop(engine))
        return;
    block_rings_free(&engine->block_rings);
    cpu_backend.finish(&engine->cpu);
    if (engine->gpu.ops)
        gpu_backend.finish(&engine->gpu);
    if (engine->device->kind == DEVICE_GPU && engine->parts_memory.start)
        gpu_memory_free(&engine->parts_memory);
    region_unmap(&engine->parts_memory);
    flows_unmap(engine);
    connections_free(&engine->connections);
    region_unmap(&engine->supervision);
    regions_unmap(&engine->mappings);
    free(engine->earlier_counts);
    free(engine->next_counts);
    free(engine->earlier_stats);
    free(engine->heartbeats);
    free(engine->gpu.threads);
    free(engine->cpu.threads);
    free(engine->configs);
    free(engine);
}

struct block_rings *engine_block_rings(struct engine *engine) {
    return &engine->block_rings;
}

const struct device *engine_device(const struct engine *engine) {
    return engine->device;
}

u32 engine_multiprocessors(const struct engine *engine) {
    return engine->gpu.count;
}

bool engine_is_undersized(const struct engine *engine) {
    const struct device *device = engine->device;
    return device->kind == DEVICE_GPU && device->layout.kind == LAYOUT_FUSED &&
           !device->uses_capacity && engine->uses_flows && !engine->sized_for_flows;
}

u32 engine_worker_count(const struct engine *engine) {
    return engine->queue_map->worker_count;
}

enum engine_mode engine_mode(const struct engine *engine) {
    return engine->mode;
}
