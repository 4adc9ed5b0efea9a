// The state of one direction of a TCP connection. It contains no index or offset of a program, such
// as a rule's number, so that it stays valid across a reload.
#pragma once

#include "kernels/flow/backlog.h"
#include "kernels/flow/stream.h"

// Why a connection is blocked.
struct block {
    u32 cause;       // the ID of a rule, or of a filter
    u32 missing_seq; // the byte that the server still needs to complete the blocked message
    u8 action;       // ACTION_DROP or ACTION_RESET; 0 unless the flow is blocked
    bool partly_sent;
    bool stops_at_missing; // the server is certain to read nothing further without that byte
};

// When a flow restarts, the server may still be waiting for one byte of the old stream. A guard
// keeps that byte, `block.missing_seq`, from the server, and says why its segment is dropped.
enum guard { GUARD_NONE, GUARD_AMBIGUOUS, GUARD_GAP, GUARD_BLOCKED };

struct flow {
    u64 id;
    u32 slot;   // its index in the table
    u16 series; // the number of its latest run of records in the mirror's log
    u8 port;
    u8 tail_size; // which array of `flow_table.tails` has its tail

    // flow_clear clears all that follows.
    struct stream stream;
    struct reasm_buffer reasm;
    struct block block;
    u32 fin;
    u32 proposed_origin; // see connection_take_syn
    u32 guard_until_s;
    u32 guarded_bytes;   // since the guard was set
    u32 tail_end;        // the sequence number after the highest byte that content_filter has seen
    u32 tail_cleared_by; // a tail_searcher that found no unfinished literal in the tail, or 0
    u16 tail_length;
    u16 seen_s;         // the time of the flow's previous packet, in seconds
    u8 proposed_at : 4; // see proposal_clock
    u8 guard : 2;
    bool opened : 1;      // by a SYN, so the sender is a client
    bool established : 1; // a packet other than a bare SYN has arrived
    bool closed : 1;
    bool has_fin : 1;
    bool has_proposal : 1;
    bool has_tail_end : 1;
    bool has_holes : 1; // the extension's `holes` are in use
    bool has_backlog : 1;
    bool logs : 1;        // the log's records of `series` contain the flow's buffered bytes
    bool was_evicted : 1; // so an unknown part of the stream has already passed
};

static_assert(sizeof(struct flow) == 128, "a flow is one line of a GPU's cache");

// The gaps in what content_filter has seen of a stream.
struct holes {
    struct buffer_ref list; // see holes.h
    struct seq_range hull;  // spans all holes in the list
    struct seq_range lost;  // spans the holes whose neighbouring bytes are gone
};

struct http2_state {
    struct buffer_ref table; // a struct hpack_table, from the first request on
    u32 cause;               // why an entry would be missing from it
};

// State that few flows need. It is used in place in the table, under the flow's lock, and flags in
// the flow say which parts are valid.
struct flow_extension {
    struct fork forks[MAX_FORKS];
    struct backlog backlog;
    struct seq_range unbuffered; // see stages/stream/pick_up.h
    struct holes holes;
    struct http2_state http2;
};

// Whether bytes have passed that are still unparsed: part of a head, or bytes beyond a gap.
DEVICE bool flow_has_unread(const struct flow *flow) {
    return stream_is_followed(&flow->stream) &&
           (flow->has_backlog || reasm_reaches(&flow->reasm, flow->stream.next));
}

DEVICE bool flow_is_in_mid_message(const struct flow *flow) {
    return flow_has_unread(flow) || flow->stream.start_buffered;
}

// Does nothing unless the reassembly buffer is locked.
DEVICE void flow_unlock_buffer(const struct pool_user *user, struct flow *flow) {
    if (buffer_is_locked(flow->reasm.ref))
        buffer_unlock(user, &flow->reasm.ref,
                      flow_is_in_mid_message(flow) ? BUFFER_NEEDED : BUFFER_SPARE);
}

// Whether it has passed bytes that may be the end of a message whose start has yet to arrive.
DEVICE bool flow_may_precede_start(const struct flow *flow) {
    return flow->stream.mode == STREAM_SEARCHING &&
           (flow->reasm.extent || flow->stream.has_unbuffered);
}

// Whether a blocked message could get through if the flow were forgotten and picked up again.
DEVICE bool flow_is_unsettled(const struct flow *flow) {
    const struct stream *stream = &flow->stream;
    return flow->block.action || flow_is_in_mid_message(flow) || flow->guard == GUARD_BLOCKED ||
           (stream->http2 && !flow->closed) ||
           (stream_is_followed(stream) &&
            (stream->in_body || stream->fork_count || stream->mode == STREAM_BODY));
}

DEVICE void flow_set_guard(struct flow *flow, enum guard guard, u32 missing_seq, u32 until_s) {
    flow->guard = guard;
    flow->block.missing_seq = missing_seq;
    flow->guard_until_s = until_s;
    flow->guarded_bytes = 0;
}

DEVICE bool segment_is_guarded(const struct flow *flow, struct segment segment) {
    return flow->guard && segment_covers(segment, flow->block.missing_seq);
}

// Adds a segment beyond the window to the backlog, which the flow may not have yet.
DEVICE u32 backlog_keep(const struct pool_user *user, struct flow *flow, struct backlog *backlog,
                        struct segment segment) {
    flow->has_backlog = flow->has_backlog || backlog_start(user, backlog, flow->stream.next);
    return flow->has_backlog ? backlog_add(user, backlog, segment, true) : (u32)REASM_NO_BUFFER;
}

// Clears all but the flow's identity and slot. The caller must have released its buffers.
DEVICE void flow_clear(struct flow *flow) {
    enum { FIRST = offsetof(struct flow, stream) };
    bytes_clear_words((u8 *)flow + FIRST, sizeof *flow - FIRST);
}

// A flow's priority when one must be evicted; see eviction.h.
enum flow_rank {
    RANK_FREE,
    RANK_CLOSED,
    RANK_TIMED_OUT,
    RANK_ABANDONED, // closed while it was unsettled
    RANK_HALF_OPEN,
    RANK_SILENT,       // established, and nothing sent yet
    RANK_UNRECOGNISED, // neither HTTP nor TLS
    RANK_BLOCKED,
    RANK_UNFINISHED, // in the middle of a message
    RANK_INSPECTED,
};
