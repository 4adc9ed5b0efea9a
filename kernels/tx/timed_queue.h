// The packets that wait for their time.
//
//     batch ──hold──► line ──release──► send ring ──gate──► published
//
// Each scheduled pipeline has a line in each worker: copies of its frames, in the order of their
// times. A little before its time a frame goes on the send ring, where a gate keeps it unpublished
// until the time itself. On a send queue with WAITs, the NIC is the gate.
//
// Nothing here refers to a program, so lines outlast one.
#pragma once

#include "gpuwire/device/queue.h"

struct timed_frame {
    u64 time_ns; // TAI
    u32 length;
    u32 skew; // within its slot

    // Once it has left the line.
    u32 dropped;
    u32 late_ns;     // on reaching the ring
    u32 mark;        // that it waited behind
    u32 device_time; // `time_ns` as a mark has it
};

// Stands between a worker and the producer index of a send ring. The worker writes the marks and
// `progress`, and the gate's keeper the rest.
struct gate {
    u32 *producer; // NULL where there is no gate
    u64 *progress; // the number of marks, above the number of descriptors written
    u64 *marks;    // the low word of clock_wall_ns, above the first descriptor that waits for it
    u32 *passed;   // when each mark was passed
    u32 mask;
};

// The counts run freely: settled <= head <= tail.
struct line {
    // From the ports.
    u32 queue, port;
    u32 limit;
    u32 mask; // slots - 1
    u64 pool; // a slot for each frame, as long as a bounce slot, that the queue can send from

    // From the engine.
    u32 first; // of the lines that share its queue; that one has their gate
    u32 lead_ns;
    struct timed_frame *frames;
    u64 *pace; // when a rate next lets a packet go, for all workers
    struct gate gate;

    u32 settled; // sent and completed, or dropped, so that the slot is free
    u32 head, tail;
    u32 checkpoint_head, checkpoint_posted; // those frames are settled once these sends complete
    u32 fraction;
    u64 head_ns, tail_ns; // the times of the next frame to leave, and of the last to come

    // Of its gate.
    u32 first_index, written, mark_count;
    u32 ring_producer; // takes the ring's own stores to its producer index
    u64 marked_ns;

    // Of the step, or of a round of it.
    u32 settling, expired, ready, taken;
};

// In host memory. The GPU keeps writing its time, and the host answers with what to add for TAI.
struct clock_link {
    u64 device_ns __attribute__((aligned(128)));
    u64 offset_ns __attribute__((aligned(128))); // 0 until it is known
};

struct schedules {
    u32 count;
    struct line lines[MAX_SCHEDULES];

    // From the engine. Packets cannot make a time that is less than the margin away.
    u32 margin_ns;
    u32 timed_workers; // that the last block of a GPU's launch is the timer of; 0 without one
    struct clock_link *clock;
    u64 *device_offset_ns; // the timer's copy of the clock's
    u32 *ended;            // tells the timer that this worker has

    u64 now_ns, offset_ns; // TAI, and what that is beyond clock_wall_ns
    u64 start_ns;          // the time of the first frame being held
    u32 due;               // a bit for the first line of each queue that has frames to release
    bool settles, imminent;
};

#ifdef __CUDACC__

DEVICE void schedules_read_clock(struct schedules *schedules) {
    schedules->offset_ns = dev_load_u64(schedules->device_offset_ns);
    schedules->now_ns = clock_wall_ns() + schedules->offset_ns;
}

#else

DEVICE u64 host_tai_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_TAI, &now);
    return (u64)now.tv_sec * NS_IN_SECOND + (u64)now.tv_nsec;
}

// The two clocks differ by whole seconds.
DEVICE void schedules_read_clock(struct schedules *schedules) {
    u64 utc_ns = clock_wall_ns();
    schedules->now_ns = host_tai_ns();
    schedules->offset_ns =
        (schedules->now_ns - utc_ns + NS_IN_SECOND / 2) / NS_IN_SECOND * NS_IN_SECOND;
}

#endif

DEVICE struct timed_frame *line_frame(const struct line *line, u32 number) {
    return &line->frames[number & line->mask];
}

DEVICE u64 line_slot(const struct line *line, const struct queue *queue, u32 number) {
    return line->pool + (u64)(number & line->mask) * queue->dma.slot_bytes;
}

DEVICE u32 line_waiting(const struct line *line) {
    return line->tail - line->head;
}

DEVICE u32 line_room(const struct line *line) {
    return min_u32(line->limit - line_waiting(line), line->mask + 1 - (line->tail - line->settled));
}

// The timer's store would queue on PCIe behind a batch's frames, so a thread that is about to move
// those lets a mark that is near go first.
DEVICE void schedules_give_way(const struct schedules *schedules) {
    enum { BEFORE_NS = 10000, AFTER_NS = 500 };
    for (u32 i = 0; schedules->timed_workers && i < schedules->count; i++) {
        u64 end_ns = schedules->lines[i].marked_ns - schedules->offset_ns + AFTER_NS;
        while (schedules->lines[i].gate.producer &&
               end_ns - clock_wall_ns() < BEFORE_NS + AFTER_NS) {
        }
    }
}

DEVICE bool schedules_empty(const struct schedules *schedules) {
    for (u32 i = 0; i < schedules->count; i++)
        if (line_waiting(&schedules->lines[i]))
            return false;
    return true;
}
