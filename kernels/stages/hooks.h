// What stages do outside their own step in a pipeline. The worker calls these, and names no stage.
#pragma once

#include "kernels/batch/batch.h"
#include "kernels/stages/all.h"

// How many bytes of the payload content_presearch must search.
DEVICE u32 content_bytes_to_search(const struct program *program, const struct packet *packet,
                                   const struct flow_task *task) {
    bool wanted = task->waits && program->pipelines[packet->pipeline].content_filters;
    return wanted ? packet_payload(packet).length : 0;
}

#ifdef __CUDACC__

// The payloads are cut into pieces, which the threads share evenly. A piece is an odd number of
// stretches, which spreads neighbouring threads over the banks of shared memory.
DEVICE void content_presearch_batch(const struct program *program, struct batch *batch, u32 count) {
    enum { PIECE_BYTES = 5 * STRETCH_BYTES };
    u32 own = thread_index();
    u32 bytes = own < count
                    ? content_bytes_to_search(program, &batch->packets[own], &batch->tasks[own])
                    : 0;
    batch->sums[own] = (bytes + PIECE_BYTES - 1) / PIECE_BYTES;
    u32 total = batch_prefix_sum(batch, count);
    FOR_EACH_THREAD (piece, total) {
        u32 i = 0;
        for (u32 step = BATCH_SIZE / 2; step; step /= 2)
            i += i + step < count && batch->sums[i + step] <= piece ? step : 0;
        u32 at = (piece - batch->sums[i]) * PIECE_BYTES;
        content_presearch(program, &batch->packets[i], at, at + PIECE_BYTES, &batch->tasks[i]);
    }
}

#else

DEVICE void content_presearch_batch(const struct program *program, struct batch *batch, u32 count) {
    for (u32 i = 0; i < count; i++) {
        u32 bytes = content_bytes_to_search(program, &batch->packets[i], &batch->tasks[i]);
        if (bytes)
            content_presearch(program, &batch->packets[i], 0, bytes, &batch->tasks[i]);
    }
}

#endif

// Work that needs no flow, and that all threads share. They all call it before the ordered section.
DEVICE void stages_prepare_batch(const struct program *program, struct batch *batch, u32 count) {
    if (program->searches)
        content_presearch_batch(program, batch, count);
}

// Runs after the ordered section's stages, for a segment that they have passed.
DEVICE void stages_note_passed(const struct stage_call *call) {
    const struct pipeline *pipeline = pipeline_of(call);
    if (pipeline->content_filters && call->context->program->tail_bytes)
        content_note_passed(*call);
    else if (call->flow->has_tail_end)
        content_forget(*call);
    if (!pipeline->stream_filters[MESSAGE_UNKNOWN] && !call->packet->outcome.verdict)
        connection_pass_unread(flow_call_of(call));
}

// A guess at the code that the packet will run in the ordered section, as an enum code_path.
DEVICE u32 stages_guess_path(const struct flow *flow, const struct packet *packet) {
    return stream_code_path(flow, packet_segment(packet));
}
