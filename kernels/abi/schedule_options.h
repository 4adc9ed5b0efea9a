// A pipeline's schedule as the program holds it, and the times that follow from it.
#pragma once

#include "kernels/abi/program.h"
#include "kernels/net/packet.h"

enum schedule_kind { SCHEDULE_RATE, SCHEDULE_DELAY, SCHEDULE_PERIOD };

// The upper bounds of the histogram's buckets, in nanoseconds.
#define SCHEDULE_ERROR_BOUNDS 500, 1000, 2000, 5000, 10000, 50000, 100000, 1000000, 10000000

enum { SCHEDULE_ERROR_BUCKETS = 10 }; // with the one beyond those

enum schedule_counter {
    SCHEDULE_ACCEPTED,
    SCHEDULE_OVERFLOW,
    SCHEDULE_LATE,
    SCHEDULE_ERRORS, // the buckets, and then their sum
};

enum { PACE_FRACTION_BITS = 20 };

struct schedule_options {
    u32 kind;
    u32 counters;
    u32 drops_late;
    u32 paces_bytes; // or else packets
    u64 unit_cost;   // of either, in fractions of a nanosecond
    u64 delay_ns;
    u64 period_ns, offset_ns;
    u64 tolerance_ns;
};

DEVICE const struct schedule_options *schedule_options_of(const struct program *program, u32 line) {
    return PROGRAM_AT(program, struct schedule_options, program->schedules[line]);
}

DEVICE u32 schedule_units(const struct schedule_options *options, const struct packet *packet) {
    return options->paces_bytes ? packet->wire_length : 1;
}

// Returns the whole nanoseconds that the units take, and keeps the rest in `*fraction`.
DEVICE u64 schedule_cost_ns(const struct schedule_options *options, u32 units, u32 *fraction) {
    u64 cost = units * options->unit_cost + *fraction;
    *fraction = cost % (1U << PACE_FRACTION_BITS);
    return cost >> PACE_FRACTION_BITS;
}

// The first boundary at or after that time.
DEVICE u64 schedule_next_slot(const struct schedule_options *options, u64 time_ns) {
    u64 into = (time_ns + options->period_ns - options->offset_ns) % options->period_ns;
    return into ? time_ns + options->period_ns - into : time_ns;
}

DEVICE u64 later_of(u64 a, u64 b) {
    return a > b ? a : b;
}
