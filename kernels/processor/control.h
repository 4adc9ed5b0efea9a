// What every part of a worker does for the host: take its commands, show a heartbeat, and load
// programs.
#pragma once

#include "kernels/abi/worker_config.h"
#include "kernels/rules/stage.h"

enum step { STEP_IDLE, STEP_BUSY, STEP_LAST };

struct control {
    struct worker_link *link;
    u32 command;
    u32 wanted_generation;
    u32 beats;
    u64 now_ns, started_ns, lifetime_ns, command_read_ns, published_ns;
};

// A program, with all that its stages need.
struct running_program {
    u64 *published_counters;
    u32 generation;
    u32 counter_count, searches; // the program's, which a step would seldom find in L1
    struct stage_context context;
    struct engine_state engine_state;
};

DEVICE void control_begin(struct control *control, const struct worker_config *config) {
    control->link = config->link;
    control->lifetime_ns = config->lifetime_ns;
    control->now_ns = control->started_ns = clock_wall_ns();
}

// The command lies across PCIe even when the queues do not, so it is read once a millisecond.
DEVICE bool control_poll_is_due(const struct control *control) {
    enum { COMMAND_INTERVAL_NS = 1000000 };
    return control->now_ns - control->command_read_ns >= COMMAND_INTERVAL_NS;
}

DEVICE void control_poll(struct control *control, bool is_healthy) {
    if (is_healthy)
        sys_store(&control->link->beats, ++control->beats);
    u32 word = sys_load(&control->link->command);
    if (word != (control->wanted_generation << COMMAND_BITS | control->command))
        sys_acquire_fence(); // only then, since it empties a GPU's L1 cache
    control->command = word % (1U << COMMAND_BITS);
    control->wanted_generation = word >> COMMAND_BITS;
    control->command_read_ns = control->now_ns;
}

DEVICE bool control_expired(const struct control *control) {
    return control->lifetime_ns && control->now_ns > control->started_ns + control->lifetime_ns;
}

DEVICE bool control_must_stop(const struct control *control) {
    return control->command == COMMAND_STOP || control_expired(control);
}

// Once a millisecond, and more rarely for programs with very many counters.
DEVICE bool control_may_publish(const struct control *control,
                                const struct running_program *running) {
    return control->now_ns - control->published_ns > 1000000 + 1000ULL * running->counter_count;
}

// Tells the host that earlier programs are unused, and that their counters are final.
DEVICE void control_confirm(const struct control *control, u32 generation) {
    sys_release_fence();
    sys_store(&control->link->generation, generation);
}

// Every thread calls it.
DEVICE void control_end(const struct control *control) {
    block_sync();
    if (!thread_is_leader())
        return;
    sys_release_fence();
    sys_store(&control->link->state, control_expired(control) ? WORKER_EXPIRED : WORKER_STOPPED);
}

DEVICE void program_begin(struct running_program *running, const struct worker_config *config) {
    running->engine_state = config->engine_state;
    running->context.engine_state = &running->engine_state;
    running->context.notes = config->taps.notes;
    running->context.scratch = config->reorder.scratch;
}

// One thread calls it, while no other uses `running`.
DEVICE_CALL void program_load(struct running_program *running, const struct worker_link *link,
                              u32 generation) {
    const struct loaded_program *loaded = &link->programs[generation % 2];
    running->generation = generation;
    running->context.program = (const struct program *)sys_load_u64(&loaded->program);
    running->counter_count = running->context.program->counter_count;
    running->searches = running->context.program->searches;
    running->context.counters = (u64 *)sys_load_u64(&loaded->counters);
    running->published_counters = (u64 *)sys_load_u64(&loaded->published_counters);
    for (u32 size = 0; size < TAIL_SIZES; size++)
        running->engine_state.flows.tails[size] = (u8 *)sys_load_u64(&loaded->tails[size]);
    running->engine_state.flows.tail_size = sys_load_u64(&loaded->tail_size);
}

DEVICE void program_publish_counter(const struct running_program *running, u32 i) {
    sys_store_u64(&running->published_counters[i], counter_read(&running->context.counters[i]));
}
