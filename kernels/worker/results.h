// The sender's fast path, for packets whose results say all that it needs: one descriptor for each
// that is forwarded, and nothing else. Every thread calls each of these.
#pragma once

#include "kernels/worker/hooks.h"

// Gives a buffer back to the queue that received it, through the receiver if that is apart.
DEVICE void sender_release(struct worker *worker, u64 buffer, u32 *owner) {
    if (worker_receives(worker))
        release_to_owner(&worker->io, buffer, owner);
    else
        returns_add(&worker->returns, buffer);
}

// The frames that a port takes as they are.
struct port_limits {
    u32 port, least, mtu, most_beyond_mtu;
};

DEVICE_CALL struct port_limits port_limits_of(SHARED(const struct io) io, u32 port) {
    const struct gw_raw_queue *queue = &io->queues[io->egress[port].queue];
    return (struct port_limits){.port = port,
                                .least =
                                    queue->link_down || queue->stalled ? ~0U : queue->least_frame,
                                .mtu = io->egress[port].mtu,
                                .most_beyond_mtu = gw_raw_beyond_mtu(queue, ~0U)};
}

// `limits` are those of the thread's previous result, and usually of this one too.
DEVICE bool result_is_plain(const struct io *io, struct result result, struct port_limits *limits) {
    if (result.written == WROTE_RECORD || result.verdict != VERDICT_FORWARD)
        return result.written != WROTE_RECORD;
    if (result.egress != limits->port)
        *limits = port_limits_of(io, result.egress);
    return result.length >= limits->least &&
           result.length <= limits->mtu + min_u32(result.beyond_mtu, limits->most_beyond_mtu);
}

// A packet's result usually comes sooner than another poll and plan would end. A CPU's take no
// time.
DEVICE void results_await_first(const struct worker *worker) {
    enum { POLLS = WARP_LANES > 1 ? 16 : 0 };
    const struct reorder *reorder = &worker->reorder;
    u32 retired = worker->progress.retired;
    u32 tag = result_tag(reorder, retired, worker->running.generation % 2);
    ROLLED
    for (u32 polls = POLLS; polls; polls--)
        if (result_has_tag(
                result_of(sys_load_vec16_if(true, &reorder->results[retired & reorder->mask])),
                tag))
            return;
}

// Copies the next results to the batch, and sets `ready`, `plain` and `egress_ports` among the
// sums. Each thread starts `loads` loads at once, which is a constant. A barrier must follow.
DEVICE void results_load_some(struct worker *worker, u32 loads) {
    const struct reorder *reorder = &worker->reorder;
    u32 retired = worker->progress.retired;
    u32 parity = worker->running.generation % 2;
    u32 ready = worker->plan.to_retire;
    u32 plain = ready;
    u32 ports = 0;
    struct port_limits limits = {.port = MAX_PORTS};
    if (warp_index() * WARP_LANES >= ready)
        return;
    ROLLED
    for (u32 first = thread_index(); first < ready; first += loads * block_size()) {
        struct vec16 pairs[TILE_LOADS];
        UNROLLED
        for (u32 load = 0, i = first; load < loads; load++, i += block_size())
            pairs[load] =
                sys_load_vec16_if(i < ready, &reorder->results[(retired + i) & reorder->mask]);
        UNROLLED
        for (u32 load = 0, i = first; load < loads; load++, i += block_size()) {
            struct result result = result_of(pairs[load]);
            if (i >= ready || !result_has_tag(result, result_tag(reorder, retired + i, parity))) {
                ready = min_u32(ready, i);
                continue;
            }
            worker->batch.results[i] = pairs[load];
            plain = result_is_plain(&worker->io, result, &limits) ? plain : min_u32(plain, i);
            ports |= (u32)(result.verdict == VERDICT_FORWARD) << result.egress;
        }
    }
    sys_acquire_fence();
    ready = warp_min(ready);
    plain = warp_min(min_u32(plain, ready));
    ports = warp_or(ports);
    if (lane_is_leader()) {
        block_atomic_min(&worker->sums.ready, ready);
        block_atomic_min(&worker->sums.plain, plain);
        block_atomic_or(&worker->sums.egress_ports, ports);
    }
}

DEVICE void results_load(struct worker *worker) {
    const struct step_plan *plan = &worker->plan;
    if (warp_index() * WARP_LANES < plan->to_retire && !plan->to_receive && !plan->reclaim &&
        !worker->io.schedules.count)
        results_await_first(worker);
    results_load_some(worker, TILE_LOADS);
}

// Each warp has consecutive results, so that it writes consecutive descriptors.
struct warp_share {
    u32 begin, end;
};

DEVICE struct warp_share warp_share_of(u32 count) {
    u32 each = (count + block_size() - 1) / block_size() * WARP_LANES;
    u32 begin = min_u32(warp_index() * each, count);
    return (struct warp_share){.begin = begin, .end = min_u32(begin + each, count)};
}

DEVICE bool result_is_for(const struct batch *batch, u32 i, struct warp_share share, u32 ports) {
    if (i >= share.end)
        return false;
    struct result result = result_of(batch->results[i]);
    return result.verdict == VERDICT_FORWARD && ports >> result.egress & 1;
}

DEVICE struct gw_tx_descriptor result_descriptor(struct result result) {
    return (struct gw_tx_descriptor){.buffer = result.buffer,
                                     .length = result.length,
                                     .port = result.egress,
                                     .headers = (const u8 *)(u64)result.buffer};
}

// Sends the packets for `ports`, which share the queue. A packet's slot is the number of earlier
// ones for that queue, which keeps their order.
DEVICE void results_send_on(struct batch *batch, struct warp_share share,
                            struct gw_raw_queue *queue, u32 ports, u32 *warp_totals) {
    u32 own = 0;
    for (u32 i = share.begin + lane_index(); i < share.end; i += WARP_LANES)
        own += result_is_for(batch, i, share, ports);
    own = warp_sum(own);
    if (lane_is_leader())
        warp_totals[warp_index()] = own;
    block_sync();
    if (share.begin == share.end)
        return;
    u32 total = lane_index() < warp_count() ? warp_totals[lane_index()] : 0;
    u32 slot = warp_sum(lane_index() < warp_index() ? total : 0);
    u32 sent = min_u32(warp_sum(total), gw_raw_send_room(queue, queue->pending.reclaimed));
    for (u32 i = share.begin + lane_index(); i - lane_index() < share.end; i += WARP_LANES) {
        u32 lanes = warp_ballot(result_is_for(batch, i, share, ports));
        u32 own_slot = slot + lane_rank(lanes);
        slot += bit_count(lanes);
        if (!(lanes >> lane_index() & 1))
            continue;
        struct result result = result_of(batch->results[i]);
        if (own_slot < sent) {
            gw_raw_send(queue, own_slot, sent, result_descriptor(result));
        } else {
            result.verdict = VERDICT_DROP;
            result.reason = REASON_TX_FULL;
            batch->results[i] = result_pair(result);
        }
    }
    if (thread_is_leader())
        queue->pending.sent = sent;
}

// The ports among `ports` that have the same queue as the first of them.
DEVICE u32 ports_sharing_queue(const struct io *io, u32 ports) {
    u32 sharing = 0;
    for (u32 rest = ports; rest; rest &= rest - 1)
        if (io->egress[lowest_bit(rest)].queue == io->egress[lowest_bit(ports)].queue)
            sharing |= 1U << lowest_bit(rest);
    return sharing;
}

DEVICE void results_send(struct worker *worker, u32 count) {
    struct io *io = &worker->io;
    struct batch *batch = &worker->batch;
    struct warp_share share = warp_share_of(count);
    // Successive queues use different halves of `sums`, so one barrier for each is enough.
    for (u32 ports = worker->sums.egress_ports, half = 0; ports; half ^= BATCH_SIZE / 2) {
        u32 sharing = ports_sharing_queue(io, ports);
        results_send_on(batch, share, &io->queues[io->egress[lowest_bit(ports)].queue], sharing,
                        batch->sums + half);
        ports &= ~sharing;
    }
    u32 owner = 0;
    for (u32 i = share.begin + lane_index(); i < share.end; i += WARP_LANES) {
        struct result result = result_of(batch->results[i]);
        if (result.verdict != VERDICT_FORWARD)
            sender_release(worker, result.buffer, &owner);
    }
}
