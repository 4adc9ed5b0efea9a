// A pipeline's schedule as the program holds it, and the times that follow from it.
#pragma once

#include "kernels/abi/packet.h"
#include "kernels/abi/program.h"

enum schedule_kind { SCHEDULE_RATE, SCHEDULE_DELAY, SCHEDULE_PERIOD };

// The upper bounds of the histogram's buckets, in nanoseconds.
#define SCHEDULE_ERROR_BOUNDS 500, 1000, 2000, 5000, 10000, 50000, 100000, 1000000, 10000000

enum { SCHEDULE_ERROR_BUCKETS = 10 }; // one for each bound, and one for overflow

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
    u64 unit_cost;   // of a byte or a packet, in fractions of a nanosecond
    u64 delay_ns;
    u64 period_ns, offset_ns;
    u64 tolerance_ns;
};

DEVICE const struct schedule_options *schedule_options_of(const struct program *program,
                                                          u32 index) {
    return PROGRAM_AT(program, struct schedule_options, program->schedules[index]);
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

    // Set when the frame leaves its timed queue.
    u32 dropped;
    u32 late_ns;     // when it was put on the send ring
    u32 deadline;    // the index of its entry in the deadline ring
    u32 device_time; // `time_ns` on the clock of the deadline ring
};

// Delays the producer index of a send ring. The worker writes `entries` and `progress`. The timer
// publishes the descriptors as their deadlines pass, and writes `passed`.
struct deadline_ring {
    u32 *producer; // the send ring's index; NULL if there is no deadline ring
    u64 *progress; // high half: the deadlines written; low half: the descriptors written
    u64 *entries;  // high half: a time by clock_wall_ns; low half: its first descriptor
    u32 *passed;   // for each deadline, when the timer published its descriptors
    u32 mask;
};

struct timed_queue_config {
    // From the ports.
    u32 queue, port;
    u32 limit;
    u32 mask; // slots - 1
    u64 pool; // a slot for each frame, as long as a bounce slot, that the queue can send from

    // From the engine.
    u32 first; // the first timed queue on the same send queue, which has the deadline ring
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
    u32 margin_ns;     // the least time from now for which a packet can be scheduled
    u32 timed_workers; // the blocks that a GPU's timer block serves; 0 if there is no timer
    struct clock_link *clock;
    u64 *device_offset_ns; // a copy of `clock->offset_ns` in GPU memory
    u32 *ended;            // tells the timer that this worker has ended
};
