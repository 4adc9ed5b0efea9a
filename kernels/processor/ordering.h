// An owner's packets run in parallel, but those of one connection must run one at a time, in order.
// They form a chain, and all use the first one's copy of the flow.
#pragma once

#include "kernels/processor/message.h"
#include "kernels/processor/runs.h"

#if WARP_LANES > 1

// Working memory, which the caller puts in shared memory.
struct ordering {
    struct owned owned;
    struct chains chains;
    struct packet_set waiting;
    struct runs runs;
    struct path_sort sort;
    u32 most;     // see struct chain_rest
    u32 messages; // the sorted chains that get a warp each
    u32 places;   // of the sorted chains, that are in use
    u32 jobs_taken;
};

// A packet of the other direction is left to the general code.
DEVICE bool chain_has_flow(const struct owned *owned, u32 first, u32 next) {
    const struct flow_copy *copy = &DEREF(owned->copies) + first;
    return copy->locked & (copy->flow.id == (&DEREF(owned->burst.tasks))[next].id) &
           (copy->flow.port == (&DEREF(owned->burst.packets))[next].port);
}

// A guess at whether one of the chain's next few packets ends a message, as a request does that
// follows the handshake's ACK, or a ClientHello's second segment. `path` is the first packet's.
DEVICE_CALL bool chain_ends_message_later(SHARED(const struct owned) owned, u32 first, u32 path) {
    enum { MOST_PACKETS = 3 };
    const struct packet *packets = &DEREF(owned->burst.packets);
    const struct flow_task *tasks = &DEREF(owned->burst.tasks);
    const struct pipeline *pipeline = &owned->context->program->pipelines[packets[first].pipeline];
    ROLLED
    for (u32 i = tasks[first].next, count = 0;
         i != NO_TASK && count < MOST_PACKETS && chain_has_flow(&DEREF(owned), first, i);
         i = tasks[i].next, count++) {
        path = stages_guess_later_path(pipeline, &(&DEREF(owned->copies))[first].flow, &packets[i],
                                       &tasks[i], path);
        if (path == CODE_PATH_MESSAGE)
            return true;
    }
    return false;
}

// Locks the packet's flow if it is free, and guesses from it which code the chain will run. A large
// batch has too many long chains to give each a warp.
DEVICE_CALL u32 task_guess_path(SHARED(const struct owned) owned, u32 i) {
    const struct stage_context *context = &DEREF(owned->context);
    const struct packet *packet = &DEREF(owned->burst.packets) + i;
    const struct pipeline *pipeline = &context->program->pipelines[packet->pipeline];
    struct flow_task *task = &DEREF(owned->burst.tasks) + i;
    struct flow_copy *copy = &DEREF(owned->copies) + i;
    copy->locked = task->is_heavy = task->seems_usual = false;
    if (!task->has_key || process_find_flow(context, packet, task, copy) != FLOW_FOUND)
        return CODE_PATH_LIGHT;
    struct pool_user user = pool_user_of(&DEREF(context->engine_state).flows, task);
    if (copy->flow.reasm.ref.word)
        reasm_prefetch(&user, &copy->flow.reasm);
    stages_prefetch(&DEREF(context->engine_state).flows, &copy->flow, packet, task);
    u32 path = stages_guess_path(pipeline, &copy->flow, packet, task);
    task->is_heavy = path < CODE_PATH_OPENS;
    task->seems_usual = code_path_may_be_usual(path) && task_may_be_usual(pipeline, task);
    bool has_spare_warps = owned->burst.count <= 3 * WARP_LANES;
    if (task->seems_usual & (task->next != NO_TASK) & has_spare_warps &&
        chain_ends_message_later(owned, i, path))
        return CODE_PATH_MESSAGE;
    return path;
}

// What is left of a chain. No more than `most` of its packets are taken, unless that is 0.
struct chain_rest {
    u32 next, most;
    u32 step; // the enum usual_step with which the fast path has left the next
};

DEVICE struct chain_rest chain_step(struct flow_task *task, struct chain_rest rest) {
    task->waits = false;
    rest.next = --rest.most ? task->next : (u32)NO_TASK;
    return rest;
}

// For a packet that a fast path has taken. After the chain's last, chain_unlock must follow.
DEVICE struct chain_rest chain_advance(const struct owned *owned, u32 first,
                                       struct chain_rest rest) {
    struct flow_task *task = &DEREF(owned->burst.tasks) + rest.next;
    rest = chain_step(task, rest);
    if (rest.next != NO_TASK)
        process_end_usual(&DEREF(owned->context), task, &DEREF(owned->copies) + first);
    return rest;
}

DEVICE void chain_unlock(const struct owned *owned, u32 first) {
    process_unlock_usual(owned->context, &DEREF(owned->burst.tasks) + first,
                         &DEREF(owned->copies) + first);
}

// The general code. It goes on until the chain ends, or another thread or worker has the flow. It
// is out of line, so that only the threads that need it pay for its stack.
DEVICE_CALL struct chain_rest chain_run(SHARED(const struct owned) owned, u32 first,
                                        struct chain_rest rest) {
    struct flow_task *tasks = owned->burst.tasks;
    struct flow_copy *copy = (struct flow_copy *)owned->copies + first;
    while (rest.next != NO_TASK &&
           process_ordered(owned->context, (struct packet *)owned->burst.packets + rest.next,
                           &tasks[rest.next], copy))
        rest = chain_step(&tasks[rest.next], rest);
    flow_put_back(&owned->context->engine_state->flows, copy);
    return rest;
}

// One thread takes the chain along the fast path. The flow stays locked.
DEVICE_CALL struct chain_rest chain_run_usual(SHARED(const struct owned) owned, u32 first,
                                              struct chain_rest rest) {
    ROLLED
    while (rest.next != NO_TASK) {
        rest.step =
            process_usual(owned->context, &DEREF(owned->burst.packets) + rest.next,
                          &DEREF(owned->burst.tasks) + rest.next, &DEREF(owned->copies) + first,
                          chain_has_flow(&DEREF(owned), first, rest.next), false);
        if (rest.step != USUAL_DONE)
            break;
        rest = chain_advance(&DEREF(owned), first, rest);
    }
    return rest;
}

// Every lane calls it, for the packet at which the leader's fast path has stopped. The warp takes
// that if it ends a message, and only the leader's `rest` then moves on. Returns whether it has.
DEVICE bool chain_take_message(const struct owned *owned, u32 first, struct chain_rest *rest,
                               bool is_written) {
    u32 i = warp_shuffle(rest->step == USUAL_MAY_END ? rest->next : (u32)NO_TASK, 0);
    warp_sync();
    bool is_taken =
        i != NO_TASK && process_message(owned->context, &DEREF(owned->burst.packets) + i,
                                        &DEREF(owned->burst.tasks) + i,
                                        &(&DEREF(owned->copies))[first].flow, is_written);
    warp_sync();
    if (is_taken && lane_is_leader())
        *rest = chain_advance(owned, first, *rest);
    return is_taken;
}

// The same for a warp, whose lanes share each packet that ends a message. It sets the first
// packet's `resume`.
DEVICE void chain_run_messages(const struct owned *owned, u32 first, u32 most) {
    struct chain_rest rest = {.next = first, .most = most, .step = USUAL_DONE};
    struct flow_task *task = &DEREF(owned->burst.tasks) + first;
    bool starts_with_message = !task->seems_usual;
    warp_sync(); // the leader is about to change the task
    if (starts_with_message) {
        rest.step = process_usual(owned->context, &DEREF(owned->burst.packets) + first, task,
                                  &DEREF(owned->copies) + first, lane_is_leader(), true);
        if (lane_is_leader() && rest.step == USUAL_DONE)
            rest = chain_advance(owned, first, rest);
        chain_take_message(owned, first, &rest, false);
    }
    ROLLED
    while (warp_ballot(lane_is_leader() && rest.next != NO_TASK && rest.step != USUAL_NOT)) {
        if (lane_is_leader())
            rest = chain_run_usual(owned, first, rest);
        if (!chain_take_message(owned, first, &rest, true))
            break;
    }
    if (lane_is_leader())
        task->resume = rest.next;
}

// Each lane takes its chain, if it has one, as far as it can, and sets the first packet's `resume`.
DEVICE void chain_run_alone(const struct owned *owned, u32 first, u32 most) {
    struct flow_task *tasks = &DEREF(owned->burst.tasks);
    struct chain_rest rest = {.next = first, .most = most};
    if (first != NO_TASK && tasks[first].is_heavy)
        packet_prefetch_payload(&DEREF(owned->burst.packets) + first);
    if (first != NO_TASK && tasks[first].seems_usual)
        rest = chain_run_usual(owned, first, rest);
    // So many buffers must not stay locked, or a flow that needs one might find none to evict.
    if (first != NO_TASK && rest.next == NO_TASK)
        process_end_usual(&DEREF(owned->context), &tasks[first], &DEREF(owned->copies) + first);
    warp_sync();
    if (rest.next != NO_TASK)
        rest = chain_run(owned, first, rest);
    if (first != NO_TASK)
        tasks[first].resume = rest.next;
}

// Every thread calls it, with a chain and its path, or NO_TASK. It ends in a barrier.
DEVICE_CALL void ordering_plan_jobs(SHARED(struct ordering) ordering, u32 first, u32 path) {
    enum { MOST_MESSAGES_FOR_A_WARP = 2 }; // more end sooner with a thread each
    const struct owned *owned = &ordering->owned;
    u32 places = tasks_sort_by_path(&ordering->sort, first, path);
    u32 messages = ordering->sort.counts[CODE_PATH_MESSAGE];
    if (thread_is_leader()) {
        ordering->places = places;
        ordering->messages = messages <= MOST_MESSAGES_FOR_A_WARP * warp_count() ? messages : 0;
        ordering->jobs_taken = warp_count();
    }
    block_sync();
    if (messages && warp_index() == warp_count() - 1)
        message_prefetch_tables(owned->context->program,
                                owned->burst.packets[ordering->sort.sorted[0]].pipeline);
}

// Each warp takes the next job until none is left, and so the slowest come first. A job is one
// chain with messages, or a chain for each lane.
DEVICE_CALL void ordering_run_jobs(SHARED(struct ordering) ordering) {
    const struct owned *owned = &ordering->owned;
    for (u32 job = warp_index();;) {
        u32 messages = ordering->messages;
        u32 place = job < messages
                        ? job
                        : (job - messages + warps_for(messages)) * WARP_LANES + lane_index();
        if (place >= ordering->places)
            return;
        if (job < messages)
            chain_run_messages(owned, ordering->sort.sorted[place], ordering->most);
        else
            chain_run_alone(owned, ordering->sort.sorted[place], ordering->most);
        job = warp_shuffle(lane_is_leader() ? block_atomic_add(&ordering->jobs_taken, 1) : 0, 0);
    }
}

// Takes each connection's waiting packets one by one. `is_first` says whether this thread's packet
// is the first of those. It ends in a barrier, and returns whether it has left the thread's chain
// to be unlocked: that takes a fence or two, for which the packets need not wait.
DEVICE_CALL bool ordering_run_chains(SHARED(struct ordering) ordering, bool is_first) {
    const struct owned *owned = &ordering->owned;
    u32 own = thread_index();
    ordering_plan_jobs(ordering, is_first ? own : (u32)NO_TASK,
                       is_first ? task_guess_path(owned, own) : 0);
    ordering_run_jobs(ordering);
    block_sync();
    struct chain_rest rest = {.next = is_first ? owned->burst.tasks[own].resume : (u32)NO_TASK,
                              .most = ordering->most};
    bool has_ended = is_first && rest.next == NO_TASK && owned->copies[own].locked;
    if (!block_any(rest.next != NO_TASK || rest.most))
        return has_ended;
    if (has_ended)
        chain_unlock(owned, own);
    do {
        if (rest.next != NO_TASK)
            rest = chain_run(owned, own, rest);
    } while (block_any(rest.next != NO_TASK));
    return false;
}

// Links the packets that still wait, and a barrier must follow. Returns whether the thread's own is
// its connection's first.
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
// Returns whether the thread must still call chain_unlock for its packet.
DEVICE bool ordering_run(struct ordering *ordering, struct owned packets) {
    enum { LEAST_FOR_RUNS = 12 };
    const struct owned *owned = &ordering->owned;
    u32 own = thread_index();
    if (thread_is_leader())
        ordering->owned = packets;
    chains_build(&ordering->chains, packets.burst);
    bool is_locked = false;
    for (u32 most = 1; most; most *= 2) {
        // A connection that has so many in one warp needs no linking to tell.
        bool dense =
            most == 1 && block_any(bit_count(ordering->chains.peers[own]) >= LEAST_FOR_RUNS);
        bool is_first = !dense && ordering_link(owned, ordering);
        if (dense || block_any(is_first && chain_has_at_least(&ordering->chains, &ordering->waiting,
                                                              LEAST_FOR_RUNS))) {
            runs_process(owned, &ordering->runs, &ordering->sort);
            if (!block_any(own < packets.burst.count && packets.burst.tasks[own].waits))
                return false;
            is_first = ordering_link(owned, ordering);
            block_sync();
        } else {
            most = 0;
        }
        if (thread_is_leader())
            ordering->most = most;
        is_locked = ordering_run_chains(ordering, is_first);
    }
    return is_locked;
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
