// An owner's packets run in parallel, but those of one connection must run one at a time, in order.
#pragma once

#include "kernels/processor/runs.h"

#if WARP_LANES > 1

// Working memory, which the caller puts in shared memory.
struct ordering {
    struct owned owned;
    struct chains chains;
    struct packet_set waiting;
    struct runs runs;
    struct path_sort sort;
};

// Locks the packet's flow if it is free, and guesses from it which code the packet will run.
DEVICE_CALL u32 task_guess_path(SHARED(const struct owned) owned, u32 i) {
    const struct stage_context *context = owned->context;
    const struct packet *packet = (struct packet *)owned->burst.packets + i;
    const struct flow_task *task = (struct flow_task *)owned->burst.tasks + i;
    struct flow_copy *copy = (struct flow_copy *)owned->copies + i;
    copy->locked = false;
    if (!task->has_key || process_find_flow(context, packet, task, copy) != FLOW_FOUND)
        return CODE_PATH_LIGHT;
    struct pool_user user = pool_user_of(&context->engine_state->flows, task);
    if (copy->flow.reasm.ref.word)
        reasm_prefetch(&user, &copy->flow.reasm);
    return stages_guess_path(&copy->flow, packet);
}

struct chain_rest {
    u32 next, most;
};

// Goes on until the chain ends, or another thread or worker has the flow. It is out of line, so
// that only the threads that have a chain pay for its stack.
DEVICE_CALL struct chain_rest chain_run(SHARED(const struct owned) owned, u32 first,
                                        struct chain_rest rest) {
    struct flow_task *tasks = owned->burst.tasks;
    struct flow_copy *copy = (struct flow_copy *)owned->copies + first;
    while (rest.next != NO_TASK &&
           process_ordered(owned->context, (struct packet *)owned->burst.packets + rest.next,
                           &tasks[rest.next], copy)) {
        tasks[rest.next].waits = false;
        rest.next = --rest.most ? tasks[rest.next].next : (u32)NO_TASK;
    }
    flow_put_back(&owned->context->engine_state->flows, copy);
    return rest;
}

// One thread takes a connection's waiting packets one by one, but no more than `most` unless that
// is 0. `is_first` says whether this thread's packet is the first of those. It ends in a barrier.
DEVICE void ordering_run_chains(const struct owned *owned, struct ordering *ordering, bool is_first,
                                u32 most) {
    u32 own = thread_index();
    u32 path = is_first ? task_guess_path(owned, own) : 0;
    struct packet *packets = owned->burst.packets;
    struct flow_task *tasks = owned->burst.tasks;
    if (is_first)
        tasks[own].is_heavy = path != CODE_PATH_LIGHT;
    u32 first = tasks_sort_by_path(&ordering->sort, is_first ? own : (u32)NO_TASK, path);
    if (first != NO_TASK && tasks[first].is_heavy)
        packet_prefetch_payload(&packets[first]);
    struct chain_rest rest = {.next = first, .most = most};
    do {
        if (rest.next != NO_TASK)
            rest = chain_run(owned, first, rest);
    } while (block_any(rest.next != NO_TASK));
}

// A lone packet needs neither chains nor sorting.
DEVICE void ordering_run_lone(const struct owned *owned) {
    owned->burst.tasks->next = NO_TASK;
    owned->copies->locked = false;
    for (struct chain_rest rest = {0}; rest.next != NO_TASK;)
        rest = chain_run(owned, 0, rest);
}

// Links the packets that still wait. Returns whether the thread's own is its connection's first.
DEVICE bool ordering_link(const struct owned *owned, struct ordering *ordering) {
    u32 own = thread_index();
    struct flow_task *task = (struct flow_task *)owned->burst.tasks + own;
    bool waits = own < owned->burst.count && task->waits;
    packet_set_fill(&ordering->waiting, waits);
    block_sync();
    if (waits)
        task->next = chain_next(&ordering->chains, &ordering->waiting);
    return waits && chain_first(&ordering->chains, &ordering->waiting) == own;
}

// Every thread calls it, for no more packets than there are threads. While a connection has many,
// runs take turns with the general code, which takes more each time in case the runs stay short.
DEVICE void ordering_run(struct ordering *ordering, struct owned packets) {
    enum { LEAST_FOR_RUNS = 12 };
    const struct owned *owned = &ordering->owned;
    u32 own = thread_index();
    if (thread_is_leader())
        ordering->owned = packets;
    if (packets.burst.count == 1) {
        if (thread_is_leader())
            ordering_run_lone(owned);
        block_sync();
        return;
    }
    chains_build(&ordering->chains, packets.burst);
    for (u32 most = 1; most; most *= 2) {
        // A connection that has so many in one warp needs no linking to tell.
        bool dense =
            most == 1 && block_any(bit_count(ordering->chains.peers[own]) >= LEAST_FOR_RUNS);
        bool is_first = !dense && ordering_link(owned, ordering);
        if (dense || block_any(is_first && chain_has_at_least(&ordering->chains, &ordering->waiting,
                                                              LEAST_FOR_RUNS))) {
            runs_process(owned, &ordering->runs, &ordering->sort);
            if (!block_any(own < packets.burst.count && packets.burst.tasks[own].waits))
                return;
            is_first = ordering_link(owned, ordering);
        } else {
            most = 0;
        }
        ordering_run_chains(owned, ordering, is_first, most);
    }
}

#else

// The buckets, the flows and their buffers are fetched while other packets are worked on.
DEVICE_CALL void burst_ordered(const struct stage_context *context, struct burst burst) {
    enum { BUFFERS_AHEAD = 2 };
    const struct flow_table *table = &context->engine_state->flows;
    const struct flow *flows[BATCH_SIZE];
    struct flow_copy copy;
    for (u32 i = 0; i < burst.count; i++) {
        const struct flow_task *task = &burst.tasks[i];
        flows[i] = task->waits && task->has_key ? flow_prefetch(table, task->id) : NULL;
    }
    copy.locked = false;
    for (u32 i = 0; i < burst.count; i++) {
        if (i + BUFFERS_AHEAD < burst.count && flows[i + BUFFERS_AHEAD])
            flow_prefetch_buffer(table, flows[i + BUFFERS_AHEAD]);
        while (burst.tasks[i].waits &&
               !process_ordered(context, &burst.packets[i], &burst.tasks[i], &copy))
            sched_yield();
    }
    flow_put_back(table, &copy);
}

#endif
