// An owner takes the packets of its flows through the ordered section, and the stages after it.
//
// Every owner reads every packet's route, in order, and keeps its own packets. A connection's
// packets in flight all have one owner, and so need no lock to stay in order; see leases.h.
//
// The whole block works on one batch at a time. The ordered section is several times larger than a
// multiprocessor's instruction cache, and the cache behind that is too slow to feed each warp
// apart. Each phase is a function of its own, as in reader.h.
#pragma once

#include "kernels/processor/finish.h"

enum { OWNER_PACKET_BYTES = RECORD_BYTES + sizeof(struct flow_copy) + sizeof(struct speculation) };

enum { THREAD_ROUTES = sizeof(struct vec16) / sizeof(u32) };

// Why the reading of routes stops at one. It lies below the route's position, in `owner.stop`.
enum { STOP_OTHER_PROGRAM, STOP_FULL, STOP_NOT_WRITTEN, STOP_NONE, STOP_KINDS };

// What a thread finds in its routes.
struct own_routes {
    u32 own;     // a bit for each that names this owner
    u32 goes_on; // a bit for each with ROUTE_TURN_GOES_ON
    u32 stop;
};

// `base` is the sequence number of the block's first route. One that has been overwritten was not
// this owner's, or its packet could not have been sent.
DEVICE struct own_routes owner_read_routes(struct processor *processor, u32 base, u32 skipped) {
    const struct reorder *reorder = &processor->reorder;
    u32 first = thread_index() * THREAD_ROUTES;
    struct vec16 words =
        dev_load_vec16((const u64 *)&reorder->routes[(base + first) & reorder->mask]);
    struct own_routes found = {.stop = block_size() * THREAD_ROUTES * STOP_KINDS + STOP_NONE};
    UNROLLED
    for (u32 i = THREAD_ROUTES; i-- > 0;) {
        u32 word = (i < 2 ? words.low : words.high) >> i % 2 * 32;
        int age = route_age(reorder, base + first + i, word);
        bool is_own = !age && word % (1U << ROUTE_OWNER_BITS) == processor->index;
        found.goes_on |= word / ROUTE_TURN_GOES_ON % 2 << i;
        if (first + i < skipped)
            continue;
        if (age < 0)
            found.stop = (first + i) * STOP_KINDS + STOP_NOT_WRITTEN;
        else if (is_own && word / ROUTE_PARITY % 2 != processor->owner.parity)
            found.stop = (first + i) * STOP_KINDS + STOP_OTHER_PROGRAM;
        found.own |= (u32)is_own << i;
    }
    return found;
}

// Adds packets to `seqns`, which has `*count` of `most`. Returns why it has stopped.
DEVICE u32 owner_take_routes(struct processor *processor, u32 *next_seqn, u32 *count, u32 most) {
    struct owner *self = &processor->owner;
    u32 skipped = *next_seqn % THREAD_ROUTES;
    u32 base = *next_seqn - skipped;
    u32 first = thread_index() * THREAD_ROUTES;
    struct own_routes found = owner_read_routes(processor, base, skipped);
    u32 own = found.own, stop = found.stop;
    self->sums[thread_index()] = bit_count(own);
    if (thread_is_leader())
        self->stop = stop;
    if (!block_any(thread_is_leader() && stop != skipped * STOP_KINDS + STOP_NOT_WRITTEN))
        return STOP_NOT_WRITTEN;
    block_prefix_sum(self->sums, block_size(), &self->block_scratch);
    for (u32 rest = own, at = *count + self->sums[thread_index()]; rest; rest &= rest - 1, at++) {
        if (at < most)
            self->seqns[at] = base + first + lowest_bit(rest);
        else
            stop = min_u32(stop, (first + lowest_bit(rest)) * STOP_KINDS + STOP_FULL);
    }
    stop = warp_min(stop);
    if (lane_is_leader())
        block_atomic_min(&self->stop, stop);
    block_sync();

    // The packets before the stop count, and the thread that has the last route before it knows
    // them.
    stop = self->stop;
    u32 end = stop / STOP_KINDS;
    u32 last = (max_u32(end, 1) - 1) / THREAD_ROUTES;
    if (thread_index() == last) {
        self->sums[last] += bit_count(own & ((1U << (end - first)) - 1));
        self->turn_goes_on = found.goes_on << 1 >> (end - first) & 1;
    }
    block_sync();
    *count += self->sums[last];
    *next_seqn = base + end;
    block_sync();
    return stop % STOP_KINDS;
}

// Every thread calls it, and gets the number of packets in `seqns`. They all have the same program.
// The readers end a turn's bursts within microseconds of each other, so it waits for the last.
DEVICE_CALL u32 owner_take_packets(SHARED(struct processor) processor, u32 most) {
    enum { MOST_POLLS = 16 };
    struct owner *self = &processor->owner;
    u32 next_seqn = self->next_seqn;
    u32 count = 0;
    u32 stop = STOP_NONE;
    for (u32 first = next_seqn, polls = 0; next_seqn - first <= processor->reorder.mask;) {
        stop = owner_take_routes(processor, &next_seqn, &count, most);
        bool awaits = stop == STOP_NOT_WRITTEN && count && self->turn_goes_on;
        if (awaits ? ++polls == MOST_POLLS : stop != STOP_NONE)
            break;
    }
    if (thread_is_leader()) {
        self->next_seqn = next_seqn;
        if (stop == STOP_OTHER_PROGRAM && !count)
            self->parity ^= 1;
    }
    return count;
}

// A lane's part of the records: one word of each packet, or of each task.
struct record_column {
    const any_u64 *from; // by slot of the reorder buffer
    any_u64 *to;
    u32 words; // of a record
};

DEVICE struct record_column record_column_of(const struct reorder *reorder, struct burst burst,
                                             u32 word) {
    if (word < PACKET_WORDS)
        return (struct record_column){(const any_u64 *)(const struct packet *)reorder->packets +
                                          word,
                                      (any_u64 *)&DEREF(burst.packets) + word, PACKET_WORDS};
    word -= PACKET_WORDS;
    return (struct record_column){(const any_u64 *)(const struct flow_task *)reorder->tasks + word,
                                  (any_u64 *)&DEREF(burst.tasks) + word, TASK_WORDS};
}

// The warps take turns with the packets. It ends in a barrier.
DEVICE_CALL void owner_load_records(SHARED(struct processor) processor, struct burst burst) {
    enum { LOADS = WARP_LANES > 1 ? 8 : 1 };
    const struct reorder *reorder = &processor->reorder;
    const u32 *seqns = processor->owner.seqns;
    u32 mask = reorder->mask;
    dev_acquire_fence();
    FOR_EACH_LANE(word, PACKET_WORDS + TASK_WORDS) {
        struct record_column column = record_column_of(reorder, burst, word);
        ROLLED
        for (u32 first = warp_index(); first < burst.count; first += LOADS * warp_count()) {
            u64 loaded[LOADS];
            UNROLLED
            for (u32 load = 0, i = first; load < LOADS; load++, i += warp_count())
                loaded[load] =
                    column.from[(seqns[min_u32(i, burst.count - 1)] & mask) * column.words];
            UNROLLED
            for (u32 load = 0, i = first; load < LOADS; load++, i += warp_count())
                if (i < burst.count)
                    column.to[i * column.words] = loaded[load];
        }
    }
    block_sync();
}

// Returns whether the thread must call owner_unlock_flow, once the results have been posted.
DEVICE_CALL bool owner_run_ordered(SHARED(struct processor) processor, struct burst burst) {
    const struct stage_context *context = &processor->programs[processor->owner.parity].context;
#if WARP_LANES > 1
    struct flow_copy *copies = (struct flow_copy *)(burst.tasks + burst.count);
    struct owned owned = {.context = context,
                          .burst = burst,
                          .copies = copies,
                          .speculations = (struct speculation *)(copies + burst.count),
                          .chains = &processor->owner.ordering.chains,
                          .originals = (struct packet *)processor->reorder.packets,
                          .slot_mask = processor->reorder.mask};
    return ordering_run(&processor->owner.ordering, owned);
#else
    burst_ordered(context, burst);
    return false;
#endif
}

#if WARP_LANES > 1
#define owner_unlock_flow(processor) \
    chain_unlock(&(processor)->owner.ordering.owned, thread_index())
#else
#define owner_unlock_flow(processor) ((void)(processor))
#endif

// Returns false, with nothing done, unless all that is left for each packet is to choose its port.
// Unlike owner_finish it calls no stage, and so keeps nothing on the stack.
DEVICE_CALL bool owner_finish_plainly(SHARED(struct processor) processor, struct burst burst) {
    u32 parity = processor->owner.parity;
    const struct program *program = processor->programs[parity].context.program;
    u32 own = min_u32(thread_index(), burst.count - 1);
    struct packet *packet = &DEREF(burst.packets) + own;
    const struct pipeline *pipeline = &program->pipelines[packet->pipeline];
    if (block_any(!pipeline_ends_plainly(pipeline) || packet->headers.flags & IS_VIEW))
        return false;
    if (own == thread_index() && !packet->outcome.verdict)
        forward_plainly(packet, pipeline->stages.count, pipeline->plain_egress - 1);
    if (own == thread_index())
        packet_finish(&processor->reorder, program, packet, burst.tasks[own].seqn, parity, true);
    return true;
}

DEVICE_CALL void owner_finish(SHARED(struct processor) processor, struct burst burst) {
    u32 parity = processor->owner.parity;
    const struct stage_context *context = &processor->programs[parity].context;
    struct tile tile = tile_of_width(tile_width_for(burst.count, block_size()));
    FOR_EACH_TILE (tile, i, burst.count) {
        process_after_ordered(context, &burst.packets[i], tile);
        tile_sync(tile);
        if (tile_is_leader(tile))
            packet_finish(&processor->reorder, context->program, &burst.packets[i],
                          burst.tasks[i].seqn, parity, true);
    }
}

// Every thread calls it, between barriers. Returns whether there was anything to do.
DEVICE bool owner_step(struct processor *processor, u8 *area, u32 area_bytes) {
    if (!processor->owner.uses_flows)
        return false;
    u32 most = min_u32(area_bytes / OWNER_PACKET_BYTES, WARP_LANES > 1 ? block_size() : BATCH_SIZE);
    // NOLINTNEXTLINE(clang-analyzer-deadcode.DeadStores): only the CPU uses it
    u32 next_seqn = processor->owner.next_seqn;
    u32 count = owner_take_packets(processor, most);
    if (count) {
        owner_load_records(processor, burst_in(area, count));
        bool has_flow = owner_run_ordered(processor, burst_in(area, count));
        if (WARP_LANES == 1 || !owner_finish_plainly(processor, burst_in(area, count)))
            owner_finish(processor, burst_in(area, count));
        if (has_flow)
            owner_unlock_flow(processor);
        if (thread_is_leader())
            block_atomic_add(&processor->steps[0], 2);
    }
    return count || (WARP_LANES == 1 && processor->owner.next_seqn != next_seqn);
}
