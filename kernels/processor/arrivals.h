// A reader's warp takes a burst that has just arrived through all the work that depends on no other
// packet. A packet that reaches the ordered section then goes to its flow's owner, and any other to
// the sender.
//
// Each phase is a function of its own. Whatever lives across a call of the stages is spilled for
// its whole life, and a load from the stack often misses L1.
#pragma once

#include "kernels/processor/finish.h"
#include "kernels/processor/leases.h"
#include "kernels/processor/retry.h"
#include "kernels/util/warp.h"

DEVICE void arrival_begin(const struct reorder *reorder, struct arrival arrival, u32 seqn,
                          struct packet *packet, struct flow_task *task) {
    packet_arrive(packet, arrival.buffer, arrival.length, arrival.port, arrival.time_ns);
    packet->data = (u8 *)(u64)arrival.buffer;
    packet->watched = arrival.watched;
    packet->note_arena = arena_of(reorder, seqn);
    packet->scratch = (seqn & reorder->mask) * reorder->frame_bytes;
    task->seqn = seqn;
    task->is_no_request = false;
    if (arrival.too_long)
        packet_drop(packet, REASON_TOO_BIG);
    if (arrival.has_metadata) {
        sys_acquire_fence();
        packet_take_metadata(packet, reorder->metadata[seqn & reorder->mask]);
    }
}

struct staged_burst {
    u32 count;
    u32 copier_width; // of the tiles that copy its frames; 0 if those are in their slots
};

#if WARP_LANES > 1

DEVICE u8 *frame_slot(const struct reorder *reorder, u32 seqn) {
    return reorder->frames + (u64)(seqn & reorder->mask) * reorder->frame_bytes;
}

// Takes as many of the packets as fit in the warp's area. If none does, the frames go straight to
// their slots in the reorder buffer. So they do for a search, which leaves little room.
DEVICE_CALL struct staged_burst arrivals_load(SHARED(struct processor) processor, u32 first,
                                              u32 count, SHARED(u8) area, bool searches) {
    const struct reorder *reorder = &processor->reorder;
    u32 own = lane_index();
    struct arrival arrival = {0};
    if (own < count)
        arrival = arrival_load(reorder, first + own);
    u32 bytes = own < count ? staging_bytes(arrival.buffer, arrival.length) : 0;
    u32 end = warp_inclusive_sum(bytes);
    u32 fitted = bit_count(
        warp_ballot(own < count && end + (own + 1) * RECORD_BYTES <= reorder->warp_bytes));
    bool in_slots = searches || !fitted;
    if (searches)
        fitted = min_u32(count, searched_burst_packets(reorder));
    struct burst burst = burst_in(area, max_u32(fitted, 1));
    if (own < burst.count) {
        arrival_begin(reorder, arrival, first + own, &burst.packets[own], &burst.tasks[own]);
        u8 *place =
            in_slots ? frame_slot(reorder, first + own) : (u8 *)area + reorder->warp_bytes - end;
        burst.packets[own].data = place + arrival.buffer % VEC16_BYTES;
    }
    struct tile copier = staging_tile(warp_shuffle(end, burst.count - 1) / burst.count);
    warp_sync();
    if (in_slots)
        staging_load_to_slots(burst, reorder->has_gpu_buffers);
    else
        staging_load(burst, copier, ~0U);
    warp_sync();
    return (struct staged_burst){.count = burst.count, .copier_width = in_slots ? 0 : copier.width};
}

// Moves the frames that another block will read out of shared memory.
DEVICE void arrivals_keep_frames(const struct reorder *reorder, struct burst burst,
                                 struct tile tile) {
    u32 own = lane_index();
    u32 kept = warp_ballot(own < burst.count &&
                           (burst.tasks[own].waits ||
                            (packet_needs_record(&burst.packets[own]) && !reorder->host_ends)));
    if (!kept)
        return;
    ROLLED
    FOR_EACH_TILE (tile, i, burst.count)
        if (kept >> i & 1)
            staging_copy_out(&burst.packets[i], (u64)frame_slot(reorder, burst.tasks[i].seqn),
                             tile);
    warp_sync();
    if (kept >> own & 1)
        burst.packets[own].data =
            frame_slot(reorder, burst.tasks[own].seqn) + burst.packets[own].buffer % VEC16_BYTES;
}

#else

DEVICE struct staged_burst arrivals_load(const struct processor *processor, u32 first, u32 count,
                                         u8 *area, bool searches) {
    (void)searches;
    const struct reorder *reorder = &processor->reorder;
    struct burst burst = burst_in(area, count);
    sys_acquire_fence();
    for (u32 i = 0; i < count; i++) {
        arrival_begin(reorder, arrival_load(reorder, first + i), first + i, &burst.packets[i],
                      &burst.tasks[i]);
        __builtin_prefetch(burst.packets[i].data);
    }
    return (struct staged_burst){.count = count, .copier_width = 1};
}

#endif

// `to` has a record of so many words for each slot of the reorder buffer.
DEVICE void arrivals_scatter(const struct reorder *reorder, any_u64 *to, const any_u64 *from,
                             u32 words, struct burst burst) {
    u32 first = burst.tasks->seqn;
    ROLLED
    FOR_EACH_LANE(i, burst.count * words)
    to[((first + i / words) & reorder->mask) * words + i % words] = from[i];
}

// A packet's route must be written before its result, or it could overwrite the next lap's route.
DEVICE void arrival_route(const struct reorder *reorder, const struct program *program,
                          struct packet *packet, const struct flow_task *task,
                          struct burst_word run, u32 owner) {
    bool ends_turn = (run.owners == 0) | (run.ends_turn & (task->seqn == (u32)run.seqn + run.more));
    u32 flags = run.parity * ROUTE_PARITY | (ends_turn ? 0 : ROUTE_TURN_GOES_ON);
    dev_store(&reorder->routes[task->seqn & reorder->mask],
              route_word(reorder, task->seqn, flags | owner));
    if (!task->waits)
        packet_finish(reorder, program, packet, task->seqn, run.parity, program->needs_flows);
}

DEVICE void arrivals_write_records(const struct reorder *reorder, struct burst burst) {
    warp_sync();
    arrivals_scatter(reorder, (any_u64 *)(struct packet *)reorder->packets,
                     (const any_u64 *)(const struct packet *)burst.packets, PACKET_WORDS, burst);
    arrivals_scatter(reorder, (any_u64 *)(struct flow_task *)reorder->tasks,
                     (const any_u64 *)(const struct flow_task *)burst.tasks, TASK_WORDS, burst);
}

// Where the warps meet at barriers, in the sequencer or while it retries, a warp of the convoy
// could wait for one that it holds up.
DEVICE bool reader_has_convoy(const struct processor *processor, u32 parity) {
    const struct program *program = processor->programs[parity].context.program;
    return !(program->rdma_ring | program->block_ring_count | processor->reorder.suffix_words) &&
           WARP_LANES > 1 && !processor_owns(processor);
}

DEVICE_CALL void arrivals_judge_datagrams(SHARED(struct processor) processor, u32 parity,
                                          struct burst burst) {
    // NOLINTNEXTLINE(clang-analyzer-deadcode.DeadStores): a CPU's warp has one lane, and no vote
    u32 own = lane_index();
    bool joins = reader_has_convoy(processor, parity) &&
                 warp_ballot(own < burst.count && burst.tasks[own].has_initial);
    if (lane_is_leader() && joins)
        convoy_join(&processor->convoy);
    else if (lane_is_leader())
        convoy_stay_away(&processor->convoy);
    warp_sync();
    datagrams_judge_burst(&processor->programs[parity].context, burst);
    if (lane_is_leader() && joins)
        convoy_leave(&processor->convoy);
}

#if WARP_LANES > 1

DEVICE u32 arrivals_find_messages(const struct processor *processor, u32 parity,
                                  struct burst burst) {
    return stages_find_messages(&processor->programs[parity].context, burst,
                                processor->reorder.readers >= processor->reorder.owners);
}

DEVICE void arrivals_preparse(const struct processor *processor, u32 parity, struct burst burst) {
    ROLLED
    for (u32 rest = arrivals_find_messages(processor, parity, burst); rest; rest &= rest - 1)
        stages_preparse(&processor->programs[parity].context, burst, lowest_bit(rest));
    warp_sync();
}

#else

#define arrivals_preparse(processor, parity, burst) ((void)(burst))

#endif

// What the lanes do together, once each packet has run its stages before the ordered section.
DEVICE void arrivals_share_work(struct processor *processor, u32 parity, struct burst burst) {
    const struct stage_context *context = &processor->programs[parity].context;
    stages_prepare_burst(context, processor->suffixes, burst);
    if (context->program->needs_flows && burst_has_datagrams(burst))
        arrivals_judge_datagrams(processor, parity, burst);
    else if (context->program->needs_flows && lane_is_leader())
        convoy_stay_away(&processor->convoy);
    if (context->program->rdma_ring)
        sequencer_run(context, &processor->reorder, &processor->control, burst, parity);
    if (WARP_LANES > 1 && context->program->block_ring_count)
        burst_retry_waiting(processor, parity, burst);
}

DEVICE_CALL void arrivals_run_stages(SHARED(struct processor) processor, u32 parity,
                                     struct burst burst, u64 steady_ns) {
    burst_before_ordered(&processor->programs[parity].context, burst, steady_ns);
    arrivals_preparse(processor, parity, burst);
    arrivals_share_work(processor, parity, burst);
}

#if WARP_LANES > 1

// The leases' loads are under way while the frames and records are written.
DEVICE_CALL void arrivals_hand_over(SHARED(struct processor) processor, struct burst_word run,
                                    struct burst burst, u32 copier_width) {
    const struct reorder *reorder = &processor->reorder;
    const struct flow_task *task = &DEREF(burst.tasks) + lane_index();
    bool waits = lane_index() < burst.count && task->waits;
    struct lease_lookup lookup = lease_look_up(reorder, waits ? task : NULL, run);
    u32 owner = NO_OWNER;
    if (copier_width)
        arrivals_keep_frames(reorder, burst, warp_tile_of_width(copier_width));
    if (warp_ballot(waits)) {
        arrivals_write_records(reorder, burst);
        if (waits)
            owner = owner_of(reorder, task, run, lookup);
        warp_sync();
        dev_release_fence();
    }
    if (lane_index() < burst.count)
        arrival_route(reorder, processor->programs[run.parity].context.program,
                      &DEREF(burst.packets) + lane_index(), task, run, owner);
    warp_sync();
}

#else

DEVICE_CALL void arrivals_hand_over(struct processor *processor, struct burst_word run,
                                    struct burst burst, u32 copier_width) {
    (void)copier_width;
    const struct reorder *reorder = &processor->reorder;
    const struct program *program = processor->programs[run.parity].context.program;
    if (program->needs_flows)
        arrivals_write_records(reorder, burst);
    dev_release_fence();
    for (const struct flow_task *task = burst.tasks; task < burst.tasks + burst.count; task++)
        arrival_route(reorder, program, &burst.packets[task - burst.tasks], task, run,
                      task->waits ? owner_of(reorder, task, run, (struct lease_lookup){0})
                                  : (u32)NO_OWNER);
}

#endif

DEVICE_CALL void arrivals_process(SHARED(struct processor) processor, struct burst_word run,
                                  SHARED(u8) area) {
    for (u32 done = 0; done <= run.more;) {
        u64 steady_ns = clock_steady_ns(); // a GPU reads its clock while the frames are on the way
        struct staged_burst staged =
            arrivals_load(processor, run.seqn + done, run.more + 1 - done, area,
                          processor->programs[run.parity].context.program->searches);
        struct burst burst = burst_in(area, staged.count);
        arrivals_run_stages(processor, run.parity, burst, steady_ns);
        arrivals_hand_over(processor, run, burst, staged.copier_width);
        done += staged.count;
    }
}
