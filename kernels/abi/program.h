// A compiled spec: one immutable block of flat tables that refer to each other by offset, so that
// it can be copied anywhere. Offset 0 is this header, and so also means "none".
#pragma once

#include "kernels/abi/sizes.h"
#include "kernels/abi/verdict.h"

// `count` items that start at `offset`.
struct table {
    u32 offset, count;
};

#define PROGRAM_AT(tables, type, offset) \
    ((const type *)((const u8 *)(const struct program *)(tables) + (offset)))

// The first counters of every program. Ports, pipelines and stages hold the indices of theirs.
enum {
    COUNTER_VERDICTS = 0,                                 // plus (verdict - 1)
    COUNTER_REASONS = COUNTER_VERDICTS + VERDICT_END - 1, // plus (reason - 1)
};

enum port_counter {
    PORT_RECEIVED,
    PORT_RECEIVED_BYTES,
    PORT_SENT,
    PORT_SENT_BYTES,
    PORT_UNMATCHED,
    PORT_RESETS,
    PORT_COUNTER_COUNT,
};

struct stage {
    u32 kind;
    u32 options;       // offset of the stage's own table
    u32 would_counter; // packets that it, or a rule of it, would have decided
    u32 enforce;
    u32 guarded_ports; // offset of the range_set of UDP ports on which `on_other: drop` applies
};

enum { FRAGMENTS_IPV4 = 1, FRAGMENTS_IPV6 = 2, FRAGMENTS_INNER = 4 };

// The first counter of each; add (status - 1).
struct checksum_counters {
    u32 ip, l4;
};

struct pipeline {
    u32 match;
    u32 counter;
    struct table stages;
    u32 pass_malformed;
    u32 forward;  // offset of the last stage's options, unless that drops
    u32 schedule; // its timed queue, counted from 1; 0 for none
    struct checksum_counters first_checksum; // zeros unless the first stage is `checksum`
    u32 plain_egress; // counted from 1, if choosing that port is all that the last stage does

    // The stages with flow state: a bit for each, and the ordered section that holds them.
    u32 flow_stages, content_filters;
    u32 stream_filters[MAX_MESSAGE_KINDS]; // by kind of message; the unknown kind has all
    u32 ordered_begin, ordered_end;
    u32 max_head[MAX_MESSAGE_KINDS];
    u32 enforces;    // a bit for each of these stages that is not a dry run
    u32 drops_other; // whether any of these stages has `on_other: drop`
    // For the fast path; see processor/usual.h.
    u16 has_only_filters; // the ordered section has no other stages between its filters
    u16 passing_kinds;    // a bit for each kind of message that passes unless a rule matches it
    u16 usual_bytes[MAX_MESSAGE_KINDS]; // the most that it takes of a message; 0 for none
    u32 unseen_counters;                // the first of UNSEEN_COUNT, if it has such stages
    u16 gets_fragments; // FRAGMENTS_* bits: a datagram's other fragments come where its first does
    u16 forwards_datagrams; // `forward` is the only stage that is left for UDP once its names are
                            // judged
};

struct program_port {
    u32 counters;
    u16 pipeline_count;
    u16 only_pipeline;           // counted from 1, if the first has no `match`; or else 0
    u8 pipelines[MAX_PIPELINES]; // the pipelines from this port, in order
};

enum { MAX_BLOCK_RINGS = 16, MAX_SETS = 32 };

struct program {
    u32 size;
    u32 generation; // one more for each reload
    u32 counter_count;
    u32 needs_flows, flow_timeout_s;
    u32 flow_ports;    // a bit for each port on which this or an earlier program keeps flows
    u32 flow_capacity; // 0 for the engine's default
    u32 tail_bytes;    // that content filters need of earlier segments
    u32 rate_count;
    u32 connection_counters; // the first of enum connection_counter; 0 unless a rule has `state`
    u32 resets, responds, searches, sums_payloads;
    u32 schedules[MAX_SCHEDULES]; // offset of each timed queue's options
    struct program_port ports[MAX_PORTS];
    struct pipeline pipelines[MAX_PIPELINES];
    u64 own_state_bytes, own_state_used; // see daemon/compile/stages/own.h
    u32 rdma_ring; // the first region's, counted from 1; 0 without an rdma stage
    u32 rdma_pairs[MAX_RDMA_PAIRS / 32]; // a bit for each queue pair's state that is in use
    u32 block_ring_count;
    u32 block_shapes[MAX_BLOCK_RINGS]; // offset of each ring's struct block_shape
    u32 assemblers[MAX_BLOCK_RINGS];   // and of the options of the assemble stage that fills it
    u32 noted_details;                 // the DETAIL_* bits that the audit log needs
    // The only addresses in a program, since sets outlast it; see sets.h. NULL is an empty set.
    const struct set_head *sets[MAX_SETS];
};
