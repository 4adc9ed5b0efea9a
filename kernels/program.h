// A compiled spec: one immutable block of flat tables that refer to each other by offset, so that
// it can be copied anywhere. Offset 0 is this header, and so also means "none".
#pragma once

#include "kernels/sizes.h"
#include "kernels/verdict.h"

// `count` items that start at `offset`.
struct table {
    u32 offset, count;
};

#define PROGRAM_AT(program, type, offset) ((const type *)((const u8 *)(program) + (offset)))

// The first counters of every program. Ports, pipelines and stages hold the index of their own.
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
    PORT_COUNTER_COUNT,
};

struct stage {
    u32 kind;
    u32 options;       // offset of the stage's own table
    u32 would_counter; // packets that it, or a rule of it, would have decided
    u32 enforce;
};

struct pipeline {
    u32 match;
    u32 counter;
    struct table stages;
    u32 pass_malformed;
};

struct program_port {
    u32 counters;
    u32 pipeline_count;
    u8 pipelines[MAX_PIPELINES]; // those that start here, in order
};

struct program {
    u32 size;
    u32 counter_count;
    struct program_port ports[MAX_PORTS];
    struct pipeline pipelines[MAX_PIPELINES];
};
