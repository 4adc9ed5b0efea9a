// What is remembered of one direction of a TCP connection. It holds nothing of a program's, such as
// a rule's number, so that it can outlast one.
#pragma once

#include "kernels/flows/held.h"
#include "kernels/text/chunks.h"

// Sequence numbers compare only within 2 GiB.
enum { MOST_SKIP_BYTES = 1 << 30 };

enum stream_mode {
    STREAM_SEARCHING, // picked up in mid-stream, or its place was lost
    STREAM_MESSAGES,  // a request or a ClientHello may start at `next`
    STREAM_CHUNKS,
    STREAM_OPAQUE, // there is nothing more to read
};

struct stream {
    u64 body_left; // of a body too long for `next` to skip at once
    struct chunks chunks;
    u32 origin;  // where it was first followed from
    u32 next;    // the first byte that has been neither read nor skipped
    u32 pending; // the bytes there that are known not to be a whole message
    u32 wanted;  // at least this many are needed; 0 until a request's first line is whole

    // The latest message, for its retransmissions. While searching, a possible start.
    u32 last_start, last_length, last_framing;
    u32 carried; // bytes since then, up to MOST_SKIP_BYTES

    u16 generation; // of the program that last saw its payload
    u8 mode;
    u8 kind;      // of its messages, once one has been recognised
    bool tunnel;  // after CONNECT or an upgrade, anything may follow
    bool excused; // from `on_other`
    bool searched_long;
};

DEVICE bool stream_is_followed(const struct stream *stream) {
    return stream->mode == STREAM_MESSAGES || stream->mode == STREAM_CHUNKS;
}

// Why a connection is blocked. A byte that would complete what the server has is `lacking`.
struct block {
    u32 cause; // the ID of a rule, or of a filter
    u32 lacking;
    u8 action; // ACTION_DROP or ACTION_RESET; 0 unless it is blocked
    bool partly_sent;
};

struct flow {
    u32 place; // in the table
    u8 port;
    bool opened;      // by a SYN, so the sender is a client
    bool established; // more than SYNs have come
    u8 marked;        // what the mirror has for this place
    u64 id;
    struct stream stream;
    struct held held;
    struct block block;
    u32 fin;
    u32 proposed_origin; // see connection_take_syn
    u32 guard_until_s;   // see connection_reopen
    u32 tail_end;        // the sequence number after content_filter's last bytes
    u16 tail_length;
    u8 tail_shift; // a reload may bring larger tails, and those start out unwritten
    bool closed : 1;
    bool has_fin : 1;
    bool has_proposal : 1;
    bool guard_blocks : 1;
    u8 proposed_at : 4; // see proposal_clock
};

static_assert(sizeof(struct flow) == 128, "a flow is one line of a GPU's cache");

// Or has bytes beyond a gap.
DEVICE bool flow_is_in_mid_message(const struct flow *flow) {
    return stream_is_followed(&flow->stream) && held_reaches(&flow->held, flow->stream.next);
}

// How much it takes to push a flow out of a full bucket.
enum flow_rank {
    RANK_CLOSED = 1,
    RANK_HALF_OPEN,
    RANK_SILENT,       // established, and nothing sent yet
    RANK_UNRECOGNISED, // neither HTTP nor TLS
    RANK_JUDGED,       // never pushed out
};
