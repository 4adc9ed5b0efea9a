// A batch's packets run in parallel, but those of one connection must run one at a time, in order.
#pragma once

#include "kernels/flow/key.h"

enum { NO_TASK = 0xffff, TASK_LISTS = 2 * BATCH_SIZE };

struct flow_task {
    struct connection_key key;
    u32 found_begin, found_end; // see content_presearch
    u16 next;                   // the connection's next packet in the batch
    u16 listed_before;          // see tasks_link
    bool waits;                 // the packet has reached the ordered section
    bool has_key;
    u16 source; // see struct pool_user
    u32 now_s;  // when the packet arrived
};

ASSERT_SPREAD_OVER_BANKS(struct flow_task);

// A guess at the code that a packet will run in the ordered section, the slowest first.
enum code_path {
    CODE_PATH_HEAD_ENDS,
    CODE_PATH_HELLO,
    CODE_PATH_HEAD_STARTS,
    CODE_PATH_FIRST_LINE,
    CODE_PATH_BUFFER,
    CODE_PATH_LIGHT,
    CODE_PATH_COUNT
};

#ifdef __CUDACC__

DEVICE u32 task_list(const struct flow_task *task) {
    return (u32)(task->key.id >> 1) % TASK_LISTS;
}

// Chains each connection's packets in order, through a hash table in shared memory. All threads
// call it, with a packet's index or NO_TASK. Returns whether that packet is its connection's first.
DEVICE bool tasks_link(struct flow_task *tasks, u32 i) {
    __shared__ u32 lists[TASK_LISTS];
    FOR_EACH_THREAD (list, TASK_LISTS)
        lists[list] = NO_TASK;
    block_sync();
    bool listed = i != NO_TASK && tasks[i].has_key;
    if (listed)
        tasks[i].listed_before = atomicExch(&lists[task_list(&tasks[i])], i);
    block_sync();
    bool first = i != NO_TASK;
    u32 next = NO_TASK;
    for (u32 other = listed ? lists[task_list(&tasks[i])] : (u32)NO_TASK; other != NO_TASK;
         other = tasks[other].listed_before) {
        if (tasks[other].key.id >> 1 != tasks[i].key.id >> 1)
            continue;
        first &= other >= i;
        next = other > i ? min_u32(next, other) : next;
    }
    if (i != NO_TASK)
        tasks[i].next = next;
    block_sync();
    return first;
}

// Sorts packets by code path, to reduce warp divergence: light packets fill the last warps, and the
// others are spread over the rest. All threads call it, with a packet's index or NO_TASK. Returns
// the packet that this thread is to process.
DEVICE u32 tasks_sort_by_path(u32 i, u32 code_path) {
    enum { WARP = 32 };
    __shared__ u32 counts[CODE_PATH_COUNT];
    __shared__ u16 sorted[WORKER_THREADS];
    sorted[thread_index()] = NO_TASK;
    if (thread_index() < CODE_PATH_COUNT)
        counts[thread_index()] = 0;
    block_sync();
    u32 rank = i != NO_TASK ? block_atomic_add(&counts[code_path], 1) : 0;
    block_sync();
    u32 heavy = 0;
    UNROLLED
    for (u32 other = 0; other < CODE_PATH_LIGHT; other++) {
        rank += other < code_path && code_path != CODE_PATH_LIGHT ? counts[other] : 0;
        heavy += counts[other];
    }
    u32 warps = max_u32((WORKER_THREADS - counts[CODE_PATH_LIGHT]) / WARP, 1);
    u32 in_warp = min_u32(max_u32((heavy + warps - 1) / warps, 1), WARP);
    if (i != NO_TASK)
        sorted[code_path == CODE_PATH_LIGHT ? WORKER_THREADS - 1 - rank
                                            : rank / in_warp * WARP + rank % in_warp] = i;
    block_sync();
    return sorted[thread_index()];
}

#endif
