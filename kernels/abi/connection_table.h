// The connections that rules with `state` ask about; see kernels/stages/conntrack.h.
#pragma once

#include "gpuwire/device/atomics.h"
#include "lib/short_names.h"

// What a packet is to its connection. A rule's `state` is a mask of these.
enum {
    STATE_NEW = 1 << 0,
    STATE_ESTABLISHED = 1 << 1,
    STATE_RELATED = 1 << 2,
    STATE_INVALID = 1 << 3,
    STATE_START_DROPPED = 1 << 4, // beside STATE_INVALID: an acl has dropped the first fragment
};

enum connection_counter {
    CONNECTIONS_ADDED,
    CONNECTIONS_EVICTED_UNASSURED,
    CONNECTIONS_EVICTED_ASSURED,
};

enum { CONNECTION_WAYS = 8 };

// These are also the records of the saved file, so their meaning may change only with its version.
struct __attribute__((aligned(16))) connection_entry {
    u64 key;    // a keyed hash of the tuple, with the lowest bit set
    u64 status; // see kernels/stages/conntrack/table.h
};

// The index of a side is 0 for the end that opened the connection.
struct __attribute__((aligned(32))) tcp_windows {
    struct {
        u32 end;   // of all that it has sent
        u32 acked; // by the other side
    } sides[2];
    u32 widest[2]; // window that each has offered; 0 where the handshake was not seen
    u32 syn_seq;   // of the latest SYN from side 0
    u32 scales;    // a byte for each side's shift, and one for what that SYN offered
};

struct connection_table {
    u64 secret[2];
    u64 clock_offset_ns; // from a packet's `steady_ns` to the table's time, which outlasts engines
    struct connection_entry *entries;
    struct connection_entry *mirror; // a GPU's copy in host memory, or NULL
    struct tcp_windows *windows;     // one for each entry; they are not saved
    u32 bucket_count;
};
