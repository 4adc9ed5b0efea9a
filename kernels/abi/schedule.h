// A pipeline's schedule as the program holds it, and the times that follow from it.
#pragma once

#include "kernels/abi/packet.h"
#include "kernels/abi/program.h"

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

DEVICE const struct schedule_options *schedule_options_of(const struct program *program,
                                                          u32 timed) {
    return PROGRAM_AT(program, struct schedule_options, program->schedules[timed]);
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

struct timed_frame {
    u64 time_ns; // TAI
    u32 length;
    u32 skew; // within its slot

    // Once it has left the line.
    u32 dropped;
    u32 late_ns;     // on reaching the ring
    u32 deadline;    // that it waited behind
    u32 device_time; // `time_ns` as a mark has it
};

// Stands between a worker and the producer index of a send ring. The worker writes the marks and
// `progress`, and the gate's keeper the rest.
struct deadline_ring {
    u32 *producer; // NULL where there is no gate
    u64 *progress; // the number of marks, above the number of descriptors written
    u64 *entries;  // the low word of clock_wall_ns, above the first descriptor that waits for it
    u32 *passed;   // when each mark was passed
    u32 mask;
};

struct timed_queue_config {
    // From the ports.
    u32 queue, port;
    u32 limit;
    u32 mask; // slots - 1
    u64 pool; // a slot for each frame, as long as a bounce slot, that the queue can send from

    // From the engine.
    u32 first; // of the timed queues that share its send queue; that one has their deadline ring
    u32 lead_ns;
    struct timed_frame *frames;
    u64 *pace; // when a rate next lets a packet go, for all workers
    struct deadline_ring deadlines;
};

// In host memory. The GPU keeps writing its time, and the host answers with what to add for TAI.
struct clock_link {
    u64 device_ns __attribute__((aligned(128)));
    u64 offset_ns __attribute__((aligned(128))); // 0 until it is known
};

struct schedules_config {
    u32 count;
    struct timed_queue_config timed_queues[MAX_SCHEDULES];

    // From the engine.
    u32 margin_ns;     // packets cannot make a time that is nearer than this
    u32 timed_workers; // that the last block of a GPU's launch is the timer of; 0 without one
    struct clock_link *clock;
    u64 *device_offset_ns; // the timer's copy of the clock's
    u32 *ended;            // tells the timer that this worker has ended
};
