// What is remembered of one direction of a TCP connection. It holds nothing of a program's, such as
// a rule's number, so that it can outlast one.
#pragma once

#include "kernels/flow/backlog.h"
#include "kernels/flow/stream.h"

// Why a connection is blocked. A byte that would complete what the server has is `lacking`.
struct block {
    u32 cause; // the ID of a rule, or of a filter
    u32 lacking;
    u8 action; // ACTION_DROP or ACTION_RESET; 0 unless it is blocked
    bool partly_sent;
    bool stops_at_lacking; // the server surely reads nothing further without that byte
};

// Where a flow starts afresh, the server may yet be waiting for one byte of what went before. A
// guard keeps `block.lacking` from it. This says what a segment with that byte counts as.
enum guard { GUARD_NONE, GUARD_AMBIGUOUS, GUARD_GAP, GUARD_BLOCKED };

struct flow {
    u64 id;
    u32 place;  // in the table
    u16 series; // of its latest records in the mirror's log
    u8 port;
    u8 tail_size; // the index of the array that has its tail; see struct flow_table

    // flow_clear clears all that follows.
    struct stream stream;
    struct reasm_buffer reasm;
    struct block block;
    u32 fin;
    u32 proposed_origin; // see connection_take_syn
    u32 guard_until_s;
    u32 guarded_bytes; // since the guard was set
    u32 tail_end;      // the sequence number after the highest byte that content_filter has seen
    u16 tail_length;
    u16 seen_s;         // the time of its previous packet
    u8 proposed_at : 4; // see proposal_clock
    u8 guard : 2;
    bool opened : 1;      // by a SYN, so the sender is a client
    bool established : 1; // more than SYNs have come
    bool closed : 1;
    bool has_fin : 1;
    bool has_proposal : 1;
    bool has_tail_end : 1;
    bool has_holes : 1; // the extension's `holes` are in use
    bool has_backlog : 1;
    bool logs : 1;        // the records of `series` have the bytes that it holds
    bool was_evicted : 1; // from the table, so an unknown part of it has passed
};

static_assert(sizeof(struct flow) == 128, "a flow is one line of a GPU's cache");

// The gaps in what content_filter has seen of a stream.
struct holes {
    struct buffer_ref list; // see content/holes.h
    struct seq_range hull;  // of those in the list
    struct seq_range lost;  // the same for those whose neighbouring bytes are gone
};

// What few flows need. It stays in the table, under the flow's lock, and the flow says which parts
// are in use.
struct flow_extension {
    struct fork forks[MAX_FORKS];
    struct backlog backlog;
    struct seq_range unbuffered; // see streams/search.h
    struct holes holes;
};

// Whether it has passed bytes that are still to be read: a part of a head, or what lies beyond a
// gap.
DEVICE bool flow_has_unread(const struct flow *flow) {
    return stream_is_followed(&flow->stream) &&
           (flow->has_backlog || reasm_reaches(&flow->reasm, flow->stream.next));
}

DEVICE bool flow_is_in_mid_message(const struct flow *flow) {
    return flow_has_unread(flow) || flow->stream.holds_start;
}

// Whether the rest of it could get a blocked message through if it were picked up anew.
DEVICE bool flow_is_unsettled(const struct flow *flow) {
    const struct stream *stream = &flow->stream;
    return flow->block.action || flow_is_in_mid_message(flow) || flow->guard == GUARD_BLOCKED ||
           (stream_is_followed(stream) &&
            (stream->in_body || stream->fork_count || stream->mode == STREAM_BODY));
}

DEVICE void flow_set_guard(struct flow *flow, enum guard guard, u32 lacking, u32 until_s) {
    flow->guard = guard;
    flow->block.lacking = lacking;
    flow->guard_until_s = until_s;
    flow->guarded_bytes = 0;
}

// Adds a segment beyond the window to the backlog, which the flow may not have yet.
DEVICE u32 backlog_keep(const struct pool_user *user, struct flow *flow, struct backlog *backlog,
                        struct segment segment) {
    flow->has_backlog = flow->has_backlog || backlog_start(user, backlog, flow->stream.next);
    return flow->has_backlog ? backlog_add(user, backlog, segment, true) : (u32)REASM_NO_BUFFER;
}

// Clears all but what belongs to its place in the table. Its buffers are the caller's to release.
DEVICE void flow_clear(struct flow *flow) {
    enum { FIRST = offsetof(struct flow, stream) };
    bytes_clear_words((u8 *)flow + FIRST, sizeof *flow - FIRST);
}

// What a flow is, for the choice of one to evict; see eviction.h.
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
    RANK_JUDGED,
};
