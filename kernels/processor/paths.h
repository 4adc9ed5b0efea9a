// Deals an owner's packets to its threads by the code that they will run.
#pragma once

#include "kernels/flow/task.h"
#include "kernels/net/segment.h"

// Each path starts at a multiple of the warp's size, since a warp would run its paths one by one.
struct path_sort {
    u32 counts[CODE_PATH_COUNT];
    u16 sorted[WORKER_THREADS + CODE_PATH_COUNT * WARP_LANES]; // NO_TASK between the paths
};

DEVICE u32 warps_for(u32 packets) {
    return (packets + WARP_LANES - 1) / WARP_LANES;
}

// Sorts packets by code path, so that each warp runs, and fetches, only a part of the code. Every
// thread calls it, with a packet's index or NO_TASK. Returns how much of `sorted` is in use.
DEVICE u32 tasks_sort_by_path(struct path_sort *sort, u32 i, u32 code_path) {
    u32 *counts = sort->counts;
    FOR_EACH_THREAD (place, sizeof sort->sorted / sizeof *sort->sorted)
        sort->sorted[place] = NO_TASK;
    if (thread_index() < CODE_PATH_COUNT)
        counts[thread_index()] = 0;
    block_sync();
    u32 place = i != NO_TASK ? block_atomic_add(&counts[code_path], 1) : 0;
    block_sync();
    u32 end = 0;
    UNROLLED
    for (u32 other = 0; other < CODE_PATH_COUNT; other++) {
        u32 places = warps_for(counts[other]) * WARP_LANES;
        place += other < code_path ? places : 0;
        end += places;
    }
    if (i != NO_TASK)
        sort->sorted[place] = i;
    block_sync();
    return end;
}

// An owner reads frames from GPU memory, where each cache miss would wait for the one before.
DEVICE void packet_prefetch_payload(const struct packet *packet) {
    enum { MOST_BYTES = 512 };
    u32 start = packet->headers.l4;
    dev_prefetch_to_l1(packet->data + start, min_u32(packet->length - start, MOST_BYTES));
}
