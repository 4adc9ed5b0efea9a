// A flow's TCP state: opening, blocking, closing, reopening and timing out.
#pragma once

#include "kernels/flow/mirror.h"
#include "kernels/flow/task.h"

// A sender may wait two minutes before it retransmits.
enum {
    HALF_OPEN_TIMEOUT_S = 30,
    CLOSED_TIMEOUT_S = 150,
    LEAST_BLOCKED_TIMEOUT_S = 600,
    GUARD_SECONDS = 120
};

// A packet in the ordered section, with its flow.
struct flow_call {
    SHARED(const struct flow_table) table;
    SHARED(struct flow) flow;
    SHARED(struct packet) packet;
    SHARED(const struct flow_task) task;
};

DEVICE struct pool_user pool_user_of(const struct flow_table *table, const struct flow_task *task) {
    return (struct pool_user){.pools = table->pools,
                              .seed = (u32)(task->id >> 8),
                              .source = task->source,
                              .now_s = task->now_s};
}

// A guard expires before the new stream's sequence numbers can wrap round to the guarded byte.
DEVICE void flow_age_guard(struct flow *flow, const struct packet *packet, u32 now_s) {
    flow->guarded_bytes += packet->headers.end - packet->headers.payload;
    if ((int)(flow->guard_until_s - now_s) <= 0 || flow->guarded_bytes >= MOST_SKIP_BYTES)
        flow->guard = GUARD_NONE;
}

// Clears the flow, except for its guard and the cause that the guard reports.
DEVICE void connection_forget(struct flow_call call) {
    const struct flow_table *table = &DEREF(call.table);
    struct flow *flow = call.flow;
    struct pool_user user = pool_user_of(table, call.task);
    enum guard guard = (enum guard)flow->guard;
    struct block block = flow->block;
    u32 until_s = flow->guard_until_s;
    flow_release_buffers(table, &user, flow);
    flow_clear(flow);
    flow->block.cause = block.cause;
    flow_set_guard(flow, guard, block.missing_seq, until_s);
}

// The server may ignore a SYN and carry on with the old connection. So for a while, the byte that
// the old connection needs next is guarded.
DEVICE_CALL void connection_reopen(struct flow_call call, u32 origin) {
    struct flow *flow = call.flow;
    u32 until_s = call.task->now_s + GUARD_SECONDS;
    bool goes_on = !flow->closed && flow->opened;
    if (flow->block.action) {
        if (flow->block.partly_sent || origin != flow->stream.origin)
            flow_set_guard(flow, GUARD_BLOCKED, flow->block.missing_seq, until_s);
    } else if (flow->guard) {
        flow->guard_until_s = seq_min(flow->guard_until_s, until_s);
    } else if (flow_has_unread(flow) || (goes_on && stream_is_followed(&flow->stream))) {
        flow_set_guard(flow, GUARD_AMBIGUOUS, stream_awaited(&flow->stream), until_s);
    } else if (goes_on && flow->tail_length) {
        flow_set_guard(flow, GUARD_AMBIGUOUS, flow->tail_end, until_s);
    }
    connection_forget(call);
}

// After a timeout the ports may belong to another connection, whose SYN took another path.
DEVICE_CALL void connection_wake(struct flow_call call) {
    struct flow *flow = call.flow;
    u32 seq = packet_seq(call.packet);
    if (flow->block.action && flow->block.stops_at_missing) {
        flow_set_guard(flow, GUARD_BLOCKED, flow->block.missing_seq,
                       call.task->now_s + MAX_FLOW_TIMEOUT_S);
        connection_forget(call);
    } else if (!flow->block.action && !flow_is_in_mid_message(flow) &&
               (flow->closed || call.packet->headers.tcp_flags & TCP_SYN)) {
        connection_forget(call);
    }
    flow->stream.unsure = true;
    flow->has_proposal = false;
    flow->has_tail_end &= seq - flow->tail_end + BACKLOG_BYTES < 2 * BACKLOG_BYTES;
    if (flow->stream.mode == STREAM_OPAQUE &&
        seq - flow->stream.next + BACKLOG_BYTES > flow->stream.carried + 2 * BACKLOG_BYTES &&
        !stream_may_have_wrapped(&flow->stream))
        stream_lose_position(&flow->stream, false);
}

DEVICE void connection_open(struct flow *flow, u32 origin) {
    flow->opened = flow->has_tail_end = true;
    flow->tail_end = origin;
    stream_follow_from(&flow->stream, origin);
}

// The time of a SYN within a live connection. It has four bits, and wraps in about four minutes.
DEVICE u32 proposal_clock(const struct packet *packet) {
    return packet_seconds(packet) / 16 % 16;
}

// A SYN-ACK is a server's, whose side is not parsed, and never restarts a client's flow. A SYN in a
// live connection may be a stray, so it is only a proposal until its sender continues from it.
DEVICE_CALL void connection_take_syn(struct flow_call call) {
    struct flow *flow = call.flow;
    const struct packet *packet = call.packet;
    u32 first = packet_first_data_seq(packet);
    bool client = !(packet->headers.tcp_flags & TCP_ACK);
    bool repeated = flow->opened && !flow->closed && flow->stream.origin == first;
    if (client ? repeated : flow->opened || flow->stream.kind || flow->block.action)
        return;
    if (client && flow->established && !flow->closed && !flow->block.action &&
        packet_data_end_seq(packet) == first) {
        flow->proposed_origin = first;
        flow->proposed_at = proposal_clock(packet);
        flow->has_proposal = true;
        return;
    }
    if (flow->opened || flow->established)
        connection_reopen(call, first);
    if (client)
        connection_open(flow, first);
    flow->tail_end = first;
    flow->has_tail_end = true;
}

// Accepts a proposed SYN if the segment continues from it. A proposal lapses after two minutes: no
// server waits longer for a handshake, and the old connection may reach the same numbers.
DEVICE_CALL void connection_check_proposal(struct flow_call call) {
    struct flow *flow = call.flow;
    const struct packet *packet = call.packet;
    u32 origin = flow->proposed_origin;
    flow->has_proposal = (proposal_clock(packet) - flow->proposed_at) % 16 <= 8;
    if (!flow->has_proposal || packet_seq(packet) - origin >= STREAM_WINDOW_BYTES)
        return;
    connection_reopen(call, origin);
    connection_open(flow, origin);
}

// Loading the expiry from the table is slow, so it is checked at most once a second.
DEVICE bool flow_has_timed_out(const struct flow_table *table, const struct flow *flow, u32 now_s) {
    return (u16)(now_s - flow->seen_s) &&
           !expiry_is_live(dev_load(flow_expiry(table, flow)), now_s);
}

DEVICE void flow_note_fin(struct flow *flow, const struct packet *packet) {
    if (packet->headers.tcp_flags & TCP_FIN) {
        flow->closed = flow->has_fin = true;
        flow->fin = packet_data_end_seq(packet);
    }
}

DEVICE void connection_take_segment(struct flow_call call) {
    struct flow *flow = call.flow;
    const struct packet *packet = call.packet;
    u32 flags = packet->headers.tcp_flags;
    u32 now_s = call.task->now_s;
    if (flow->guard)
        flow_age_guard(flow, packet, now_s);
    if (flow_has_timed_out(call.table, flow, now_s))
        connection_wake(call);
    if ((flags & (TCP_SYN | TCP_RST)) == TCP_SYN)
        connection_take_syn(call);
    else if (flow->has_proposal)
        connection_check_proposal(call);
    flow->established |= !(flags & TCP_SYN) || packet->headers.end > packet->headers.payload;
    flow->closed |= (flags & TCP_RST) != 0;
    flow_note_fin(flow, packet);
}

// The pipeline has no stream filter, so the stream passes unparsed. A reload may yet add one.
DEVICE_CALL void connection_pass_unread(struct flow_call call) {
    struct stream *stream = &call.flow->stream;
    struct segment segment = packet_segment(call.packet);
    if (!segment.text.length || stream->mode == STREAM_OPAQUE ||
        (stream_is_followed(stream) && !seq_before(stream_awaited(stream), segment_end(segment))))
        return;
    struct pool_user user = pool_user_of(call.table, call.task);
    reasm_forget(&user, &call.flow->reasm);
    if (call.flow->has_backlog)
        backlog_release(&user, &flow_extension(call.table, call.flow)->backlog);
    stream_lose_position(stream, true);
    stream->searched_long = stream->start_buffered = stream->has_unbuffered = false;
    call.flow->has_backlog = call.flow->logs = false;
}

// A blocked flow needs no buffers. Nor does a closed flow, but the server may ignore a FIN or a
// reset, so that flow's bytes stay until another flow needs the buffer.
DEVICE_CALL void connection_spare_buffers(struct flow_call call) {
    const struct flow_table *table = call.table;
    struct flow *flow = call.flow;
    struct pool_user user = pool_user_of(table, call.task);
    bool reset = call.packet->headers.tcp_flags & TCP_RST;
    if (flow->block.action) {
        flow_release_buffers(table, &user, flow);
        flow->logs = false;
        return;
    }
    bool ended = reset || !seq_before(stream_awaited(&flow->stream), flow->fin);
    if (ended && flow->stream.http2)
        buffer_make_spare(&user, &flow_extension(table, flow)->http2.table);
    if (ended)
        buffer_make_spare(&user, &flow->reasm.ref);
    if (reset && flow->has_backlog)
        backlog_make_spare(&user, &flow_extension(table, flow)->backlog);
    if (reset && flow->has_holes)
        buffer_make_spare(&user, &flow_extension(table, flow)->holes.list);
}

DEVICE u32 flow_rank_of(const struct flow *flow) {
    const struct stream *stream = &flow->stream;
    if (flow->closed)
        return flow_is_unsettled(flow) ? RANK_ABANDONED : RANK_CLOSED;
    if (flow->block.action || flow->guard == GUARD_BLOCKED)
        return RANK_BLOCKED;
    if (flow_is_in_mid_message(flow))
        return RANK_UNFINISHED;
    if (stream->kind || stream->tunnel)
        return RANK_INSPECTED;
    if (!flow->established)
        return RANK_HALF_OPEN;
    return stream->mode == STREAM_MESSAGES && !flow->tail_length ? RANK_SILENT : RANK_UNRECOGNISED;
}

// `seen_s` is the time of the flow's latest packet.
DEVICE u32 flow_expiry_of(const struct flow *flow, u32 timeout_s, u32 seen_s) {
    u32 rank = flow_rank_of(flow);
    if (rank == RANK_CLOSED || rank == RANK_HALF_OPEN)
        timeout_s =
            min_u32(timeout_s, rank == RANK_CLOSED ? CLOSED_TIMEOUT_S : HALF_OPEN_TIMEOUT_S);
    else if (flow->block.action || flow_is_in_mid_message(flow) || flow_may_precede_start(flow))
        timeout_s = max_u32(timeout_s, LEAST_BLOCKED_TIMEOUT_S);
    return expiry_of(seen_s + timeout_s + 1, rank);
}

// Ends a packet's work on its flow. `summary` is what mirror_summary returned before the packet.
DEVICE void connection_leave(struct flow_call call, u64 summary, u32 timeout_s) {
    const struct flow_table *table = call.table;
    struct flow *flow = call.flow;
    u32 now_s = call.task->now_s;
    if ((flow->block.action || call.packet->headers.tcp_flags & (TCP_FIN | TCP_RST)) &&
        flow_has_buffers(flow))
        connection_spare_buffers(call);
    flow->seen_s = now_s;
    flow->was_evicted = false;
    if (table->mirror.entries && mirror_summary(flow) != summary)
        mirror_save_flow(table, flow, now_s);
    dev_store(flow_expiry(table, flow), flow_expiry_of(flow, timeout_s, now_s));
}
