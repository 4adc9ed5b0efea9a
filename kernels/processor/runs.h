// Takes a run of one flow's segments through the ordered section at once, a thread for each.
//
// Each thread runs the stages on its own copy of the flow as it was before the run, on a guess at
// what the earlier segments will have changed. Then each checks its guess against its neighbours'
// results. The run ends before the first segment that guessed wrong, was dropped, or is unusual in
// any way: that one and the rest are left as they were, for the general code.
#pragma once

#include "kernels/abi/reorder.h"
#include "kernels/processor/chains.h"
#include "kernels/processor/paths.h"
#include "kernels/processor/process.h"

// Each set is given for both directions of a connection, since they are different flows.
struct runs {
    struct packet_set waiting[2], with_payload[2], with_message[2];
    // For the first packet of each run.
    u32 slots[WORKER_THREADS]; // of the flow, which is locked; NO_SLOT if there is to be no run
    u32 ends[WORKER_THREADS];  // the index of the first packet that is not in the run
};

#define NO_SLOT (~0U)

// An owner's packets, each with room for a copy of its flow and for a speculation.
struct owned {
    SHARED(const struct stage_context) context;
    struct burst burst;
    SHARED(struct flow_copy) copies;
    SHARED(struct speculation) speculations;
    SHARED(const struct chains) chains;
    GLOBAL(const struct packet) originals; // by slot of the reorder buffer
    u32 slot_mask;
};

DEVICE void packet_sets_fill(struct packet_set *sets, bool has_own, u32 direction) {
    packet_set_fill(&sets[0], has_own && !direction);
    packet_set_fill(&sets[1], has_own && direction);
}

DEVICE struct stage_call run_call(const struct owned *owned, u32 i) {
    return (struct stage_call){.context = owned->context,
                               .packet = (struct packet *)owned->burst.packets + i,
                               .tile = tile_of_width(1),
                               .flow = &((struct flow_copy *)owned->copies)[i].flow,
                               .task = (struct flow_task *)owned->burst.tasks + i,
                               .speculation = (struct speculation *)owned->speculations + i};
}

// Locks the flow, and returns its slot, if segments that only carry data would change no TCP state.
DEVICE u32 run_lock_flow(const struct flow_table *table, const struct packet *packet,
                         const struct flow_task *task, struct flow *flow) {
    if (flow_find(table, task->id, packet->port, flow) != FLOW_FOUND)
        return NO_SLOT;
    bool plain = flow->established && !flow->closed && !flow->block.action && !flow->guard &&
                 !flow->has_proposal && !flow->was_evicted;
    if (plain && expiry_is_live(dev_load(flow_expiry(table, flow)), task->now_s + 1))
        return flow->slot;
    flow_unlock(table, flow->slot);
    return NO_SLOT;
}

DEVICE bool run_admits(const struct stage_call *call, const struct packet *first,
                       const struct flow_task *first_task) {
    const struct packet *packet = call->packet;
    const struct packet *previous = call->speculation->previous;
    struct segment segment = packet_segment(packet);
    return packet_is_segment(packet) && packet->headers.end <= packet->length &&
           !packet_truncated(packet) &&
           !(packet->headers.tcp_flags & (TCP_SYN | TCP_FIN | TCP_RST | TCP_URG)) &&
           packet->port == first->port && packet->pipeline == first->pipeline &&
           call->task->now_s - first_task->now_s <= 1 &&
           (!previous || !segment.text.length || segment.seq == packet_data_end_seq(previous));
}

DEVICE void run_count(const struct stage_call *call) {
    const struct speculation *speculation = call->speculation;
    for (u32 i = 0; i < speculation->count; i++) {
        u32 counter = speculation->counters[i];
        counter_add(&call->context->counters[counter % COUNTS_PAYLOAD],
                    counter & COUNTS_PAYLOAD ? packet_payload(call->packet).length : 1);
    }
}

// What a thread knows of its packet's run. Each index may be NO_TASK.
struct run_member {
    u32 first, next;
    u32 previous_payload, previous_message;
};

// The thread of the run's last packet calls it, and unlocks the flow.
DEVICE_CALL void run_commit(SHARED(const struct owned) owned, SHARED(const struct runs) runs,
                            struct run_member member) {
    struct stage_call call = run_call(owned, thread_index());
    const struct flow_table *table = &call.context->engine_state->flows;
    const struct packet *packets = owned->burst.packets;
    const struct flow_task *tasks = owned->burst.tasks;
    struct flow_copy *copies = owned->copies;
    u32 own = thread_index();
    u32 last_message = call.speculation->starts_message ? own : member.previous_message;
    u32 last_payload = packet_segment(call.packet).text.length ? own : member.previous_payload;
    struct flow_copy *copy = &copies[last_message != NO_TASK ? last_message : own];
    u64 summary = mirror_summary(&table->flows[copy->flow.slot].flow);
    call.flow = &copy->flow;
    call.speculation = NULL;
    if (last_payload != NO_TASK) {
        const struct packet_set *with_payload = &runs->with_payload[tasks[own].id & 1];
        u32 from = last_message != NO_TASK
                       ? packet_data_end_seq(&packets[last_message])
                       : packet_seq(&packets[chain_first(owned->chains, with_payload)]);
        struct stage_call last = call;
        last.packet = (struct packet *)&packets[last_payload];
        last.task = &tasks[last_payload];
        stages_end_run(&last, packet_data_end_seq(last.packet) - from);
    }
    connection_leave(flow_call_of(&call), summary, call.context->program->flow_timeout_s);
    copy->locked = true;
    flow_put_back(table, copy);
}

// Returns whether the stages must run, on the guess.
DEVICE_CALL bool run_prepare(SHARED(const struct owned) owned, struct run_member member) {
    struct stage_call call = run_call(owned, thread_index());
    const struct packet *packets = owned->burst.packets;
    const struct flow_task *tasks = owned->burst.tasks;
    struct speculation *speculation = call.speculation;
    const struct flow_task *previous = NULL;
    if (member.previous_payload != NO_TASK) {
        speculation->previous = &packets[member.previous_payload];
        previous = &tasks[member.previous_payload];
    }
    speculation->failed = !run_admits(&call, &packets[member.first], &tasks[member.first]) ||
                          !stages_begin_speculation(&call, previous);
    return !speculation->failed && !stages_skip_speculation(call, previous);
}

DEVICE_CALL void run_speculate(SHARED(const struct owned) owned, u32 i) {
    struct stage_call call = run_call(owned, i);
    if (call.speculation->starts_message && !call.task->head_bytes)
        packet_prefetch_payload(call.packet);
    if (run_filters(&call))
        call.speculation->failed = true;
}

// `stored` is the flow as the table has it.
DEVICE bool run_guessed_right(struct stage_call *call, const struct flow_copy *copies,
                              struct run_member member, const struct flow *stored) {
    const struct flow *before =
        member.previous_message != NO_TASK ? &copies[member.previous_message].flow : stored;
    return !call->speculation->failed && stages_confirm_speculation(call, before);
}

// Every thread calls it. It clears `waits` in the packets that it is done with, and ends in a
// barrier.
// NOLINTNEXTLINE(readability-function-cognitive-complexity): all its barriers stay in plain sight
DEVICE_CALL void runs_process(SHARED(const struct owned) owned, SHARED(struct runs) runs,
                              SHARED(struct path_sort) sort) {
    const struct flow_table *table = &owned->context->engine_state->flows;
    u32 own = thread_index();
    struct flow_copy *copies = owned->copies;
    struct flow_task *task = (struct flow_task *)owned->burst.tasks + own;
    struct stage_call call = run_call(owned, own);
    bool takes_part = own < owned->burst.count && task->waits && task->has_key;
    u32 direction = takes_part ? task->id & 1 : 0;
    packet_sets_fill(runs->waiting, takes_part, direction);
    block_sync();

    struct run_member member = {0};
    if (takes_part) {
        member.first = chain_first(owned->chains, &runs->waiting[direction]);
        member.next = chain_next(owned->chains, &runs->waiting[direction]);
    }
    if (takes_part && member.first == own) {
        runs->slots[own] =
            member.next != NO_TASK ? run_lock_flow(table, call.packet, task, call.flow) : NO_SLOT;
        runs->ends[own] = NO_TASK;
    }
    block_sync();

    u32 slot = takes_part ? runs->slots[member.first] : NO_SLOT;
    takes_part = slot != NO_SLOT;
    if (takes_part) {
        flow_load(table, slot, call.flow);
        *(struct speculation *)call.speculation =
            (struct speculation){.starts_message = stages_guess_message(&call)};
    }
    packet_sets_fill(runs->with_payload, takes_part && packet_segment(call.packet).text.length,
                     direction);
    packet_sets_fill(runs->with_message, takes_part && call.speculation->starts_message, direction);
    if (!block_any(takes_part))
        return;

    if (takes_part) {
        member.previous_payload = chain_previous(owned->chains, &runs->with_payload[direction]);
        member.previous_message = chain_previous(owned->chains, &runs->with_message[direction]);
    }
    bool speculates = takes_part && run_prepare(owned, member);
    bool is_heavy = speculates && call.speculation->starts_message;
    u32 places = tasks_sort_by_path(sort, speculates ? own : (u32)NO_TASK,
                                    is_heavy ? CODE_PATH_HEAD_STARTS : CODE_PATH_LIGHT);
    FOR_EACH_THREAD (place, places)
        if (sort->sorted[place] != NO_TASK)
            run_speculate(owned, sort->sorted[place]);
    block_sync();

    if (takes_part && !run_guessed_right(&call, copies, member, &table->flows[slot].flow))
        block_atomic_min(&runs->ends[member.first], own);
    block_sync();

    u32 end = takes_part ? runs->ends[member.first] : 0;
    if (takes_part && own < end) {
        task->waits = false;
        run_count(&call);
        if (member.next >= end)
            run_commit(owned, (struct runs *)runs, member);
    } else if (takes_part) {
        bytes_copy_words(call.packet, &owned->originals[task->seqn & owned->slot_mask],
                         sizeof(struct packet));
        if (own == member.first)
            flow_unlock(table, slot);
    }
    block_sync();
}
