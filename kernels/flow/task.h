// What a packet takes into the ordered section, where those of one connection run one at a time.
#pragma once

#include "kernels/flow/key.h"

enum { NO_TASK = 0xffff, PREPARSED_BITS = 12 };

// The top bits of `found_rules`: a literal may start before the payload, or end after it.
#define FOUND_STARTS_BEFORE (1U << 30)
#define FOUND_ENDS_AFTER (1U << 31)

struct flow_task {
    u64 id; // see struct connection_key
    // Of the message that starts the payload, or 0; see stages/stream/preparse.h.
    u32 head_bytes : PREPARSED_BITS;
    u32 host_at : PREPARSED_BITS; // 0 if it has none
    u32 host_bytes : 8;
    union {
        u32 body_bytes; // likewise
        u32 tenant;     // of an Initial; see stages/datagram/layers.h
    };
    u32 found_rules, found_parts; // see stages/content_search.h
    u32 seqn;                     // its sequence number in the reorder buffer
    u32 now_s;                    // when the packet arrived
    u16 source;                   // see struct pool_user
    u16 next;                     // the connection's next packet in the batch
    union {
        u16 listed_before; // while the chains are built; see processor/chains.h
        u16 resume;        // where the general code is to go on; see processor/ordering.h
    };
    bool waits : 1;            // the packet has reached the ordered section
    bool is_heavy : 1;         // by the guess at its code path
    bool seems_usual : 1;      // likewise; see processor/usual.h
    bool is_no_request : 1;    // a reader has seen that it starts none
    bool is_datagram : 1;      // it is no plain TCP segment; see stages/datagrams.h
    bool content_is_clear : 1; // see stages/content_search.h
    bool is_searched : 1;      // it has payload, and its pipeline a content filter
    bool has_initial : 1;      // of QUIC
    bool has_key;
};

ASSERT_SPREAD_OVER_BANKS(struct flow_task);

// A guess at the code that a packet will run in the ordered section, the slowest first.
enum code_path {
    CODE_PATH_MESSAGE,   // see processor/message.h
    CODE_PATH_HEAD_ENDS, // or any part of a message, with a literal
    CODE_PATH_HELLO,
    CODE_PATH_HEAD_STARTS,
    CODE_PATH_FIRST_LINE,
    CODE_PATH_BUFFER,
    CODE_PATH_OPENS, // or resets, or has a literal, or the connection is blocked
    CODE_PATH_CLOSES,
    CODE_PATH_PREPARSED,
    CODE_PATH_LIGHT,
    CODE_PATH_COUNT
};

DEVICE bool code_path_may_be_usual(u32 path) {
    return (path >= CODE_PATH_HELLO && path <= CODE_PATH_BUFFER) || path >= CODE_PATH_CLOSES;
}
