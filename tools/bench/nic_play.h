// The NIC's side of one ConnectX queue, for the benchmark: it copies frames into the posted
// buffers, writes CQEs, and completes sends. It checks nothing and sends nothing.
#pragma once

#include "gpuwire/device/mlx5_layout.h"
#include "tools/bench/histogram.h"
#include "tools/bench/pace.h"

struct played_frame {
    u64 bytes; // their address, on a vec16
    u64 length;
};

// In host memory, and read and written only at either end of a trial.
struct nic_play {
    struct mlx5_queue queue; // the worker's view, for its addresses
    const struct played_frame *frames;
    u32 frame_count;
    u64 *due_ns;                             // for each buffer, when its CQE was written
    struct histogram *latency, *latency_out; // near the player, and in host memory
    bool time_returns;

    u32 cursor;
    u64 offered, returned, sent, send_completions; // since the start

    struct pace pace;
    u64 bytes, elapsed_ns; // in this trial
    bool stalled;
};

struct nic_player {
    struct nic_play play;
    u64 start_ns, now_ns, progress_ns, delivered_ns;
    struct offer offer;
    u32 sends, returns;
    u32 bytes;
    bool finished;
    u32 sums[BATCH_SIZE];
};

enum { PLAY_STALL_S = 5 };

DEVICE u64 *player_due(const struct nic_play *play, u64 index) {
    return &play->due_ns[index & play->queue.rx.cq.mask];
}

DEVICE void player_time(const struct nic_player *player, u64 buffer_index) {
    u64 due = *player_due(&player->play, buffer_index);
    histogram_add(player->play.latency, player->now_ns > due ? player->now_ns - due : 0);
}

// The leader reads the doorbell records, and then the clock.
DEVICE void player_look(struct nic_player *player) {
    struct nic_play *play = &player->play;
    u32 slots = play->queue.rx.cq.mask + 1;
    u32 posted = big_endian_32(sys_load(&play->queue.rx.record[RECORD_RECEIVE]));
    u32 rung = big_endian_32(sys_load(&play->queue.tx.record[RECORD_SEND]));
    player->returns = (posted - slots - (u32)play->returned) & 0xffff;
    player->sends = min_u32((rung - (u32)play->sent) & 0xffff, BATCH_SIZE);
    sys_acquire_fence();
    player->now_ns = clock_wall_ns() - player->start_ns;

    u32 held = (u32)(play->offered - play->returned) - player->returns;
    player->offer = pace_next(&play->pace, player->now_ns, slots - held, BATCH_SIZE,
                              play->frame_count - play->cursor, play->frame_count);
    if (player->returns || !held)
        player->progress_ns = player->now_ns;
    play->stalled = player->now_ns - player->progress_ns > PLAY_STALL_S * 1000000000ULL;
    player->finished = (!player->offer.more && !held) || play->stalled;
}

// The last vec16 goes last, in one store, as the NIC's does.
DEVICE void player_complete(const struct completion_queue *cq, u64 index, u32 opcode, u64 wqe) {
    u32 owner = (index & (cq->mask + 1)) != 0;
    struct vec16 last = {0, big_endian_pair(0, ((u32)wqe & 0xffff) << 16 | opcode << 4 | owner)};
    sys_store_vec16(&cq->entries[index & cq->mask].time, last);
}

// Returns the number of CQEs written.
DEVICE u32 player_take_sends(struct nic_player *player) {
    const struct nic_play *play = &player->play;
    const struct mlx5_sender *tx = &play->queue.tx;
    FOR_EACH_THREAD(i, player->sends) {
        const struct vec16 *wqe = tx->blocks[(play->sent + i) & tx->cq.mask].segments;
        u64 buffer = big_endian_64(sys_load_u64(&wqe[2].high));
        player->sums[i] =
            (sys_load_u64(&wqe[0].high) >> 8 * (WQE_FLAGS_BYTE - 8) & WQE_SIGNALLED) != 0;
        if (!play->time_returns)
            player_time(player, (buffer - play->queue.rx.buffers) >> play->queue.rx.buffer_shift);
    }
    u32 total = block_prefix_sum(player->sums, player->sends);
    FOR_EACH_THREAD(i, player->sends)
    if ((i + 1 < player->sends ? player->sums[i + 1] : total) != player->sums[i])
        player_complete(&tx->cq, play->send_completions + player->sums[i], CQE_SENT,
                        play->sent + i);
    return total;
}

DEVICE void player_deliver(struct nic_player *player) {
    const struct nic_play *play = &player->play;
    const struct mlx5_receiver *rx = &play->queue.rx;
    u32 count = player->offer.count;
    struct tile tile =
        tile_of_width(max_u32(tile_for_each_of(count).width, min_u32(4, TILE_MAX_WIDTH)));
    FOR_EACH_TILE(tile, i, count) {
        struct played_frame frame = play->frames[(play->cursor + i) % play->frame_count];
        u64 slot = (play->offered + i) & rx->cq.mask;
        struct vec16 *buffer = (struct vec16 *)(rx->buffers + (slot << rx->buffer_shift));
        for (u32 g = tile.lane; g * VEC16_BYTES < frame.length; g += tile.width)
            sys_store_vec16(buffer + g, ((const struct vec16 *)frame.bytes)[g]);
        if (tile_is_leader(tile)) {
            rx->cq.entries[slot].byte_count = big_endian_32((u32)frame.length);
            block_atomic_add(&player->bytes, (u32)frame.length);
        }
    }
    dev_release_fence();
    if (thread_is_leader())
        player->delivered_ns = clock_wall_ns() - player->start_ns;
    block_sync();
    FOR_EACH_THREAD(i, count) {
        player_complete(&rx->cq, play->offered + i, CQE_RECEIVED, play->offered + i);
        *player_due(play, play->offered + i) = player->delivered_ns;
    }
}

// Every thread calls it, with `play` set and the rest cleared.
DEVICE void player_run(struct nic_player *player) {
    struct nic_play *play = &player->play;
    if (thread_is_leader())
        player->start_ns = clock_wall_ns();
    for (bool finished = false; !finished;) {
        if (thread_is_leader())
            player_look(player);
        block_sync();
        finished = player->finished;
        u32 completions = player->sends ? player_take_sends(player) : 0;
        FOR_EACH_THREAD(i, play->time_returns ? player->returns : 0)
        player_time(player, play->returned + i);
        block_sync();
        if (player->offer.count)
            player_deliver(player);
        block_sync();
        if (thread_is_leader()) {
            play->cursor = (play->cursor + player->offer.count) % play->frame_count;
            play->offered += player->offer.count;
            play->returned += player->returns;
            play->sent += player->sends;
            play->send_completions += completions;
            play->bytes += player->bytes;
            play->elapsed_ns = player->now_ns;
            player->bytes = 0;
        }
    }
    FOR_EACH_THREAD(i, HISTOGRAM_BUCKETS) {
        play->latency_out->counts[i] = counter_read(&play->latency->counts[i]);
        play->latency->counts[i] = 0;
    }
    block_sync();
}
