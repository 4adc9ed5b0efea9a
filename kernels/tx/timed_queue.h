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
#include "kernels/abi/schedule.h"

// The counts run freely: settled <= head <= tail.
struct timed_queue {
    struct timed_queue_config config;

    u32 settled; // sent and completed, or dropped, so that the slot is free
    u32 head, tail;
    u32 checkpoint_head, checkpoint_posted; // those frames are settled once these sends complete
    u32 fraction;
    u64 head_ns, tail_ns; // the times of the next frame to leave, and of the last to come

    // Of its gate.
    u32 first_index, written, deadline_count;
    u32 ring_producer; // takes the ring's own stores to its producer index
    u64 deadline_ns;

    // Of the step, or of a round of it.
    u32 settling, expired, ready, taken;
};

struct schedules {
    u32 count;
    struct timed_queue timed_queues[MAX_SCHEDULES];

    // See struct schedules_config.
    u32 margin_ns, timed_workers;
    u64 *device_offset_ns;
    u32 *ended;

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

// The two clocks differ by whole seconds.
DEVICE void schedules_read_clock(struct schedules *schedules) {
    u64 utc_ns = clock_wall_ns();
    schedules->now_ns = clock_tai_ns();
    schedules->offset_ns =
        (schedules->now_ns - utc_ns + NS_IN_SECOND / 2) / NS_IN_SECOND * NS_IN_SECOND;
}

#endif

DEVICE struct timed_frame *timed_frame_at(const struct timed_queue *timed, u32 number) {
    return &timed->config.frames[number & timed->config.mask];
}

DEVICE u64 timed_slot(const struct timed_queue *timed, const struct queue *queue, u32 number) {
    return timed->config.pool + (u64)(number & timed->config.mask) * queue->dma.slot_bytes;
}

DEVICE u32 timed_waiting(const struct timed_queue *timed) {
    return timed->tail - timed->head;
}

DEVICE u32 timed_room(const struct timed_queue *timed) {
    return min_u32(timed->config.limit - timed_waiting(timed),
                   timed->config.mask + 1 - (timed->tail - timed->settled));
}

// The timer's store would queue on PCIe behind a batch's frames, so a thread that is about to move
// those lets a mark that is near go first.
DEVICE void schedules_give_way(const struct schedules *schedules) {
    enum { BEFORE_NS = 10000, AFTER_NS = 500 };
    for (u32 i = 0; schedules->timed_workers && i < schedules->count; i++) {
        u64 end_ns = schedules->timed_queues[i].deadline_ns - schedules->offset_ns + AFTER_NS;
        while (schedules->timed_queues[i].config.deadlines.producer &&
               end_ns - clock_wall_ns() < BEFORE_NS + AFTER_NS) {
        }
    }
}

DEVICE bool schedules_empty(const struct schedules *schedules) {
    for (u32 i = 0; i < schedules->count; i++)
        if (timed_waiting(&schedules->timed_queues[i]))
            return false;
    return true;
}
