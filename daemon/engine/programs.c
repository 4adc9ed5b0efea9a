// Loads programs for the workers, switches between them, and adds up what they have counted.
//
// Two generations alternate between two sets of memory. A set grows when it must and is never freed
// beside the workers, since on a GPU that would wait for the kernel to end.
#include <stdlib.h>

#include "daemon/engine/flows.h"
#include "daemon/engine/set_copies.h"

static size_t counter_bytes(const struct program *program) {
    return round_up(program->counter_count * sizeof(u64), 256);
}

static bool make_room(struct backend *backend, struct region *room, size_t bytes,
                      struct error *error) {
    if (bytes <= room->bytes)
        return true;
    void *start = backend->ops->reserve(backend, power_of_two_from(bytes), error);
    if (start)
        *room = (struct region){.start = start, .bytes = power_of_two_from(bytes)};
    return start;
}

static bool clear_published(struct engine *engine, struct region *room, size_t bytes,
                            struct error *error) {
    if (bytes > room->bytes) {
        struct region larger;
        if (!region_map(&larger, power_of_two_from(bytes), error))
            return false;
        vector_append(&engine->mappings, &larger, sizeof larger);
        if (engine->gpu.ops && !engine->gpu.ops->share(&engine->gpu, larger, error))
            return false;
        *room = larger;
    }
    memset(room->start, 0, bytes);
    return true;
}

static bool make_tails(struct engine *engine, const struct program *program, struct error *error) {
    size_t tail_bytes = power_of_two_from(max_u32(program->tail_bytes, LEAST_TAIL_BYTES));
    u32 size = lowest_bit(tail_bytes / LEAST_TAIL_BYTES);
    if (!program->tail_bytes || (engine->tails[engine->tail_size] && size <= engine->tail_size))
        return true;
    struct backend *backend = engine->gpu.ops ? &engine->gpu : &engine->cpu;
    size_t bytes = tail_bytes * engine->configs[0].engine_state.flows.bucket_count * BUCKET_FLOWS;
    void *tails = backend->ops->reserve(backend, bytes, error);
    if (!tails)
        return fail_within(error, "literals of %u bytes need %zu MiB; set a smaller engine.flows",
                           program->tail_bytes + 1, bytes >> 20);
    engine->tails[size] = (u64)tails;
    engine->tail_size = size;
    return true;
}

// A GPU gets a copy of the program, and the CPU reads it in place.
static bool load_backend(const struct engine *engine, struct backend *backend,
                         const struct program *program, u32 set, struct error *error) {
    if (!backend->count)
        return true;
    bool copied = backend == &engine->gpu;
    size_t each = counter_bytes(program);
    if (copied && !(make_room(backend, &backend->programs[set], program->size, error) &&
                    backend->ops->write(backend, backend->programs[set].start, program,
                                        program->size, error) &&
                    set_copies_load(backend, program, backend->programs[set].start,
                                    program == engine->program, error)))
        return false;
    if (!make_room(backend, &backend->counters[set], backend->count * each, error) ||
        !backend->ops->write(backend, backend->counters[set].start, NULL, backend->count * each,
                             error))
        return false;
    for (u32 i = 0; i < backend->count; i++) {
        size_t config = backend->configs + i - engine->configs;
        struct loaded_program *loaded = &backend->configs[i].link->programs[set];
        *loaded = (struct loaded_program){
            .program = (u64)(copied ? backend->programs[set].start : program),
            .counters = (u64)backend->counters[set].start + i * each,
            .published_counters = (u64)engine->published[set].start + config * each,
            .tail_size = engine->tail_size};
        memcpy(loaded->tails, engine->tails, sizeof loaded->tails);
    }
    return true;
}

bool engine_load(struct engine *engine, const struct program *program, u32 generation,
                 struct error *error) {
    u32 set = generation % 2;
    return clear_published(engine, &engine->published[set],
                           engine->config_count * counter_bytes(program), error) &&
           (!program->needs_flows || flows_take_into_use(engine, program, error)) &&
           connections_load(engine, program, error) && make_tails(engine, program, error) &&
           load_backend(engine, &engine->gpu, program, set, error) &&
           load_backend(engine, &engine->cpu, program, set, error);
}

static u32 next_generation(const struct engine *engine) {
    return (engine->generation + 1) % GENERATIONS;
}

bool engine_load_next(struct engine *engine, const struct program *program, struct error *error) {
    free(engine->next_counts);
    engine->next_counts =
        calloc((size_t)engine->queue_map->worker_count * program->counter_count, sizeof(u64));
    if (!engine->next_counts)
        return fail(error, "out of memory for the counters");
    if (!engine_load(engine, program, next_generation(engine), error))
        return false;
    engine->next_program = program;
    return true;
}

// A worker that has ended uses no program, and so counts as prepared, and as switched.
static bool is_running(const struct engine *engine, const struct worker_config *config) {
    return sys_acquire(&config->link->state) == WORKER_RUNNING && !engine->halted;
}

static bool processors_are_prepared(const struct engine *engine) {
    for (u32 i = 0; i < engine->config_count; i++) {
        const struct worker_config *config = &engine->configs[i];
        if (config->role == ROLE_PROCESSOR && is_running(engine, config) &&
            sys_acquire(&config->link->prepared) != next_generation(engine))
            return false;
    }
    return true;
}

static bool have_switched(const struct engine *engine) {
    for (u32 i = 0; i < engine->config_count; i++)
        if (is_running(engine, &engine->configs[i]) &&
            sys_acquire(&engine->configs[i].link->generation) != next_generation(engine))
            return false;
    return true;
}

// The processors load the next program beside the old one. Only then may a receiver give it
// packets.
void engine_send_commands(struct engine *engine) {
    bool all_switch = engine->switching && processors_are_prepared(engine);
    sys_release_fence();
    for (u32 i = 0; i < engine->config_count; i++) {
        bool next = all_switch || (engine->switching && engine->configs[i].role == ROLE_PROCESSOR);
        u32 generation = next ? next_generation(engine) : engine->generation;
        sys_store(&engine->configs[i].link->command, generation << COMMAND_BITS | engine->command);
    }
}

bool engine_switch(struct engine *engine, const u32 *successors) {
    engine->switching = true;
    engine_send_commands(engine);
    if (!have_switched(engine))
        return false;
    u32 workers = engine->queue_map->worker_count;
    u32 counters = engine->next_program->counter_count;
    u64 *counts = engine->next_counts;
    for (u32 worker = 0; worker < workers; worker++)
        for (u32 i = 0; i < engine->program->counter_count; i++)
            if (successors[i] != NO_SUCCESSOR)
                counts[(size_t)worker * counters + successors[i]] =
                    engine_worker_count_of(engine, worker, i);
    free(engine->earlier_counts);
    engine->earlier_counts = counts;
    engine->next_counts = NULL;
    engine->program = engine->next_program;
    engine->generation = next_generation(engine);
    engine->switching = false;
    return true;
}

// In `configs`, the parts of one worker are `worker_count` entries apart.
u64 engine_worker_count_of(const struct engine *engine, u32 worker, u32 counter) {
    u64 total = engine->earlier_counts[(size_t)worker * engine->program->counter_count + counter];
    for (u32 i = worker; i < engine->config_count; i += engine->queue_map->worker_count) {
        const struct loaded_program *loaded =
            &engine->configs[i].link->programs[engine->generation % 2];
        total += sys_load_u64((const u64 *)loaded->published_counters + counter);
    }
    return total;
}

u64 engine_count_of(const struct engine *engine, u32 counter) {
    u64 total = 0;
    for (u32 worker = 0; worker < engine->queue_map->worker_count; worker++)
        total += engine_worker_count_of(engine, worker, counter);
    return total;
}
