// The NIC's side of one ConnectX queue, for the benchmark: it copies frames into the posted
// buffers, writes CQEs, and completes sends. It checks nothing and sends nothing.
#pragma once

#include "gpuwire/device/mlx5_layout.h"
#include "kernels/abi/sizes.h"
#include "tools/bench/histogram.h"
#include "tools/bench/pace.h"

struct source_frame {
    u64 bytes; // the frame's address, aligned to 16 bytes
    u64 length;
};

// One queue's parameters and results. It is in host memory, which the emulator touches only at the
// start and the end of a trial.
struct nic_job {
    struct gw_mlx5_queue queue; // the worker's view, for its addresses
    const struct source_frame *frames;
    u32 frame_count;
    u64 *due_ns;                             // for each buffer, when its CQE was written
    struct histogram *latency, *latency_out; // beside the queue, and in host memory
    bool time_returns;

    u32 cursor;
    u64 offered, returned, sent, send_completions; // since the start

    struct pace pace;
    u64 bytes, elapsed_ns; // in this trial
    bool stalled;
};

struct nic_emulator {
    struct nic_job job;
    u64 start_ns, now_ns, progress_ns;
    struct offer offer;
    u32 sends, returns;
    u32 bytes;
    bool finished;
    u32 sums[BATCH_SIZE];
    struct source_frame frames[BATCH_SIZE]; // those on offer
    struct block_scratch scratch;
};

enum { EMULATOR_STALL_S = 5 };

DEVICE u64 *emulator_due(const struct nic_job *job, u64 index) {
    return &job->due_ns[index & job->queue.rx.cq.mask];
}

DEVICE void emulator_time(const struct nic_emulator *emulator, u64 buffer_index) {
    u64 due = *emulator_due(&emulator->job, buffer_index);
    histogram_add(emulator->job.latency, emulator->now_ns > due ? emulator->now_ns - due : 0);
}

// A whole round of the emulator takes over a microsecond, which would count as latency. So after a
// lone packet it watches only the doorbell record, for less than the time until the next is due.
DEVICE u32 emulator_new_sends(const struct nic_emulator *emulator) {
    enum { LONE_POLLS = 32 };
    const double lone_interval_ns = 20000;
    const struct nic_job *job = &emulator->job;
    bool is_lone = emulator->offer.count == 1 && job->pace.interval_ns >= lone_interval_ns &&
                   !job->time_returns;
    u32 sends = 0;
    ROLLED
    for (u32 polls = is_lone ? LONE_POLLS : 1; polls && !sends; polls--) {
        u32 rung = gw_big_endian_32(sys_load(&job->queue.tx.record[GW_RECORD_SEND]));
        sends = (rung - (u32)job->sent) & 0xffff;
    }
    return min_u32(sends, BATCH_SIZE);
}

// The leader reads the doorbell records, and then the clock.
DEVICE void emulator_poll(struct nic_emulator *emulator) {
    struct nic_job *job = &emulator->job;
    u32 slots = job->queue.rx.cq.mask + 1;
    u32 posted = gw_big_endian_32(sys_load(&job->queue.rx.record[GW_RECORD_RECEIVE]));
    emulator->sends = emulator_new_sends(emulator);
    emulator->now_ns = clock_wall_ns() - emulator->start_ns;
    emulator->returns = (posted - slots - (u32)job->returned) & 0xffff;
    sys_acquire_fence();

    u32 held = (u32)(job->offered - job->returned) - emulator->returns;
    emulator->offer = pace_next(&job->pace, emulator->now_ns, slots - held, BATCH_SIZE,
                                job->frame_count - job->cursor, job->frame_count);
    if (emulator->returns || !held)
        emulator->progress_ns = emulator->now_ns;
    job->stalled = emulator->now_ns - emulator->progress_ns > EMULATOR_STALL_S * 1000000000ULL;
    emulator->finished = (!emulator->offer.more && !held) || job->stalled;
}

// The last vec16 goes last, in one store, as the NIC's does.
DEVICE void emulator_complete(const struct gw_completion_queue *cq, u64 index, u32 opcode,
                              u64 wqe) {
    u32 owner = (index & (cq->mask + 1)) != 0;
    struct vec16 last = {0, gw_big_endian_pair(0, ((u32)wqe & 0xffff) << 16 | opcode << 4 | owner)};
    sys_store_vec16(&cq->entries[index & cq->mask].time, last);
}

// Returns the number of CQEs written.
DEVICE u32 emulator_take_sends(struct nic_emulator *emulator) {
    const struct nic_job *job = &emulator->job;
    const struct gw_mlx5_sender *tx = &job->queue.tx;
    FOR_EACH_THREAD (i, emulator->sends) {
        const struct vec16 *wqe = tx->blocks[(job->sent + i) & tx->cq.mask].segments;
        u64 buffer = gw_big_endian_64(sys_load_u64(&wqe[2].high));
        emulator->sums[i] =
            (sys_load_u64(&wqe[0].high) >> 8 * (GW_WQE_FLAGS_BYTE - 8) & GW_WQE_SIGNALLED) != 0;
        if (!job->time_returns)
            emulator_time(emulator, (buffer - job->queue.rx.buffers) >> job->queue.rx.buffer_shift);
    }
    u32 total = block_prefix_sum(emulator->sums, emulator->sends, &emulator->scratch);
    FOR_EACH_THREAD (i, emulator->sends)
        if ((i + 1 < emulator->sends ? emulator->sums[i + 1] : total) != emulator->sums[i])
            emulator_complete(&tx->cq, job->send_completions + emulator->sums[i], GW_CQE_SENT,
                              job->sent + i);
    return total;
}

// Each thread starts several loads before it waits for the first.
DEVICE void emulator_copy(struct vec16 *to, const struct vec16 *from, u32 count, struct tile tile) {
    enum { LOADS = WARP_LANES > 1 ? 6 : 1 };
    for (u32 first = tile.lane; first < count; first += LOADS * tile.width) {
        struct vec16 loaded[LOADS];
        UNROLLED
        for (u32 load = 0, i = first; load < LOADS; load++, i += tile.width)
            loaded[load] = sys_load_vec16_if(i < count, from + min_u32(i, count - 1));
        UNROLLED
        for (u32 load = 0, i = first; load < LOADS; load++, i += tile.width)
            if (i < count)
                sys_store_vec16(to + i, loaded[load]);
    }
}

// A tile copies several frames in turn, and would wait for DRAM twice for each. So every thread
// first fetches one frame's address, and has its bytes brought to L2.
DEVICE void emulator_fetch_frames(struct nic_emulator *emulator) {
    enum { LINE_BYTES = 128 };
    const struct nic_job *job = &emulator->job;
    FOR_EACH_THREAD (i, emulator->offer.count) {
        struct source_frame frame = job->frames[(job->cursor + i) % job->frame_count];
        emulator->frames[i] = frame;
        ROLLED
        for (u32 at = 0; at < frame.length; at += LINE_BYTES)
            dev_prefetch((const u8 *)frame.bytes + at);
    }
}

DEVICE void emulator_deliver(struct nic_emulator *emulator) {
    const struct nic_job *job = &emulator->job;
    const struct gw_mlx5_receiver *rx = &job->queue.rx;
    u32 count = emulator->offer.count;
    struct tile tile =
        tile_of_width(max_u32(tile_width_for(count, block_size()), min_u32(4, WARP_LANES)));
    FOR_EACH_TILE (tile, i, count) {
        struct source_frame frame = emulator->frames[i];
        u64 slot = (job->offered + i) & rx->cq.mask;
        struct vec16 *buffer = (struct vec16 *)(rx->buffers + (slot << rx->buffer_shift));
        emulator_copy(buffer, (const struct vec16 *)frame.bytes, vec16_count(frame.length), tile);
    }
    u32 bytes = 0;
    FOR_EACH_THREAD (i, count) {
        u32 length = (u32)emulator->frames[i].length;
        rx->cq.entries[(job->offered + i) & rx->cq.mask].byte_count = gw_big_endian_32(length);
        bytes += length;
    }
    bytes = warp_sum(bytes);
    if (lane_is_leader())
        block_atomic_add(&emulator->bytes, bytes);
    dev_release_fence();
    block_sync();
    FOR_EACH_THREAD (i, count) {
        u64 now_ns = clock_wall_ns();
        emulator_complete(&rx->cq, job->offered + i, GW_CQE_RECEIVED, job->offered + i);
        *emulator_due(job, job->offered + i) = now_ns - emulator->start_ns;
    }
}

// Every thread of the block calls it, with `job` set and the rest of the struct zeroed.
DEVICE void emulator_run(struct nic_emulator *emulator) {
    struct nic_job *job = &emulator->job;
    if (thread_is_leader())
        emulator->start_ns = clock_wall_ns();
    for (bool finished = false; !finished;) {
        if (thread_is_leader())
            emulator_poll(emulator);
        block_sync();
        finished = emulator->finished;
        emulator_fetch_frames(emulator);
        u32 completions = emulator->sends ? emulator_take_sends(emulator) : 0;
        FOR_EACH_THREAD (i, job->time_returns ? emulator->returns : 0)
            emulator_time(emulator, job->returned + i);
        block_sync();
        if (emulator->offer.count)
            emulator_deliver(emulator);
        block_sync();
        if (thread_is_leader()) {
            job->cursor = (job->cursor + emulator->offer.count) % job->frame_count;
            job->offered += emulator->offer.count;
            job->returned += emulator->returns;
            job->sent += emulator->sends;
            job->send_completions += completions;
            job->bytes += emulator->bytes;
            job->elapsed_ns = emulator->now_ns;
            emulator->bytes = 0;
        }
    }
    FOR_EACH_THREAD (i, HISTOGRAM_BUCKETS) {
        job->latency_out->counts[i] = counter_read(&job->latency->counts[i]);
        job->latency->counts[i] = 0;
    }
    block_sync();
}
