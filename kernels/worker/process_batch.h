// The order in which an engine takes a batch's packets through process.h.
#pragma once

#include "kernels/batch/batch.h"
#include "kernels/worker/process.h"

#ifdef __CUDACC__

// Locks the packet's flow if it is free, and guesses from it which code the packet will run.
DEVICE u32 batch_guess_path(const struct stage_context *context, struct batch *batch, u32 i) {
    const struct flow_table *table = &context->engine_state->flows;
    const struct flow_task *task = &batch->tasks[i];
    struct flow_copy *copy = batch->flow_copies + i;
    copy->locked = false;
    if (!task->has_key || process_find_flow(context, &batch->packets[i], task, copy) != FLOW_FOUND)
        return CODE_PATH_LIGHT;
    struct pool_user user = pool_user_of(table, task);
    if (copy->flow.reasm.ref.word)
        reasm_prefetch(&user, &copy->flow.reasm);
    return stages_guess_path(&copy->flow, &batch->packets[i]);
}

// One thread takes all packets of a connection. `own` is this thread's waiting packet, or NO_TASK.
DEVICE void batch_process_ordered(const struct stage_context *context, struct batch *batch,
                                  u32 own) {
    u32 first = tasks_link(batch->tasks, own) ? own : (u32)NO_TASK;
    first =
        tasks_sort_by_path(first, first != NO_TASK ? batch_guess_path(context, batch, first) : 0);
    u32 i = first;
    do {
        while (i != NO_TASK && process_ordered(context, &batch->packets[i], &batch->tasks[i],
                                               batch->flow_copies + first))
            i = batch->tasks[i].next;
        if (first != NO_TASK)
            flow_put_back(&context->engine_state->flows, batch->flow_copies + first);
    } while (block_any(i != NO_TASK));
}

// Every thread calls it.
DEVICE void process_batch(const struct stage_context *context, struct batch *batch, u32 count) {
    struct tile tile = tile_for_each_of(count);
    u32 own = tile.index;
    if (own < count)
        process_before_ordered(context, &batch->packets[own], &batch->tasks[own], tile,
                               clock_steady_ns());
    bool waits = own < count && tile_is_leader(tile) && batch->tasks[own].waits;
    if (block_any(waits)) {
        stages_prepare_batch(context->program, batch, count);
        batch_process_ordered(context, batch, waits ? own : (u32)NO_TASK);
    }
    if (own < count)
        process_after_ordered(context, &batch->packets[own], tile);
    block_sync();
}

#else

// A bypass runs only the last stage, which says where the packet goes.
DEVICE void process_in_failure(const struct stage_context *context, struct packet *packet) {
    struct stage_call call = {.context = context, .packet = packet, .tile = tile_of_width(1)};
    if (packet->outcome.verdict)
        return;
    classify(context->program, packet);
    if (packet->pipeline == NO_PIPELINE)
        return;
    packet_drop(packet, REASON_ENGINE_FAILED);
    if (context->engine_state->mode == MODE_BYPASS) {
        packet->outcome = (struct outcome){0};
        run_stages(&call, pipeline_of(&call)->stages.count - 1, pipeline_of(&call)->stages.count);
    }
}

// The buckets and the flows are fetched while other packets are worked on.
DEVICE_CALL void batch_process_ordered(const struct stage_context *context, struct batch *batch,
                                       u32 count) {
    const struct flow_table *table = &context->engine_state->flows;
    for (u32 i = 0; i < count; i++)
        if (batch->tasks[i].waits && batch->tasks[i].has_key)
            flow_prefetch(table, batch->tasks[i].key.id);
    stages_prepare_batch(context->program, batch, count);
    struct flow_copy copy;
    copy.locked = false;
    for (u32 i = 0; i < count; i++)
        while (batch->tasks[i].waits &&
               !process_ordered(context, &batch->packets[i], &batch->tasks[i], &copy))
            sched_yield();
    flow_put_back(table, &copy);
}

DEVICE void process_batch(const struct stage_context *context, struct batch *batch, u32 count) {
    struct tile tile = tile_of_width(1);
    if (context->engine_state->mode != MODE_NORMAL) {
        for (u32 i = 0; i < count; i++)
            process_in_failure(context, &batch->packets[i]);
        return;
    }
    u64 steady_ns = clock_steady_ns();
    for (u32 i = 0; i < count; i++)
        process_before_ordered(context, &batch->packets[i], &batch->tasks[i], tile, steady_ns);
    if (context->program->needs_flows)
        batch_process_ordered(context, batch, count);
    for (u32 i = 0; i < count; i++)
        process_after_ordered(context, &batch->packets[i], tile);
}

#endif
