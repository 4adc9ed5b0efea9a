#include "tools/bench/played_nic.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/threads.h"
#include "daemon/engine/gpu.h"
#include "daemon/ports/ports.h"
#include "tools/bench/nic_play.h"

enum { RING_SLOTS = 16384, LONGEST_FRAME = 16384 };

static size_t table_bytes(const struct traffic *traffic) {
    return round_up(traffic->count * sizeof(struct played_frame) + RING_SLOTS * sizeof(u64) +
                        sizeof(struct histogram) + sizeof(u64),
                    256);
}

// The NIC's side gets its own copy of the frames, in the same memory as the queues.
static bool place_frames(struct played_nic *nic, struct nic_play *play,
                         const struct traffic *traffic, struct error *error) {
    size_t buffer_bytes = nic->load->buffers.bytes / nic->load->queue_count;
    u8 *copy = queue_memory_take(&nic->frames, buffer_bytes).start;
    struct played_frame *frames = allocate(traffic->count, sizeof *frames);
    for (u32 i = 0; i < traffic->count; i++)
        frames[i] = (struct played_frame){(u64)copy + traffic->descriptors[i].buffer -
                                              (u64)traffic->buffers,
                                          traffic->descriptors[i].length};
    struct played_frame *table = queue_memory_take(&nic->frames, table_bytes(traffic)).start;
    play->frames = table;
    play->frame_count = traffic->count;
    play->due_ns = (u64 *)(table + traffic->count);
    play->latency = (struct histogram *)(play->due_ns + RING_SLOTS);
    bool sound =
        queue_memory_write(&nic->frames, copy, traffic->buffers, buffer_bytes, error) &&
        queue_memory_write(&nic->frames, table, frames, traffic->count * sizeof *frames, error);
    free(frames);
    return sound;
}

static bool add_queue(struct played_nic *nic, u32 index, struct queue_shape shape,
                      struct histogram *latency_out, struct error *error) {
    struct nic_play *play = &nic->plays[index];
    struct queue queue;
    struct queue_areas areas;
    if (!queue_memory_lay_out(&nic->queues, shape, 0, &queue, &areas, error) ||
        !place_frames(nic, play, &nic->load->queues[index].traffic, error))
        return false;
    queue.mlx5.port = nic->load->port;
    queue.mlx5.real_time = true;
    queue.mlx5.tx.doorbell = (u64 *)(play->latency + 1); // rung, but the record is what is read
    play->queue = queue.mlx5;
    play->latency_out = latency_out;
    return queue_map_add_queue(&nic->queue_map, index, &queue, error) == 0;
}

bool played_nic_create(struct played_nic *nic, struct load *load, const struct device *gpu,
                       struct error *error) {
    const struct traffic *traffic = &load->queues[0].traffic;
    u32 count = load->queue_count;
    u32 longest = 0;
    for (u32 i = 0; i < traffic->count; i++)
        longest = max_u32(longest, traffic->descriptors[i].length);
    if (load->model->needs_origins || longest > LONGEST_FRAME)
        return fail(error, "ConnectX rings take only whole Ethernet frames of up to %d bytes",
                    LONGEST_FRAME);

    struct queue_shape shape = {RING_SLOTS, queue_buffer_bytes(longest)};
    size_t frame_bytes = queue_memory_rounded(load->buffers.bytes / count) +
                         queue_memory_rounded(table_bytes(traffic));
    nic->load = load;
    nic->queues.on_gpu = nic->frames.on_gpu = gpu;
    queue_map_init(&nic->queue_map, count);
    nic->plays = queue_map_map(&nic->queue_map,
                               count * (sizeof *nic->plays + sizeof(struct histogram)), error);
    if (!nic->plays || (gpu && !gpu_nic_load(gpu, error)) ||
        !map_packet_memory(&nic->queue_map, gpu, count * queue_memory_needed(shape),
                           &nic->queues.region, error) ||
        !map_packet_memory(&nic->queue_map, gpu, count * frame_bytes, &nic->frames.region, error))
        return false;
    struct histogram *latencies = (struct histogram *)(nic->plays + count);
    for (u32 i = 0; i < count; i++)
        if (!add_queue(nic, i, shape, &latencies[i], error))
            return false;
    return true;
}

void played_nic_free(struct played_nic *nic) {
    queue_memory_free(&nic->queues);
    queue_memory_free(&nic->frames);
    queue_map_free(&nic->queue_map);
}

static void *play_on_thread(void *argument) {
    struct nic_play *play = argument;
    struct nic_player player = {*play};
    player_run(&player);
    *play = player.play;
    return NULL;
}

static bool play_on_threads(struct nic_play *plays, u32 count, struct error *error) {
    struct thread *threads = allocate(count, sizeof *threads);
    bool sound = true;
    for (u32 i = 0; sound && i < count; i++)
        sound = thread_start(&threads[i], "gw-load", play_on_thread, &plays[i], error);
    for (u32 i = 0; i < count; i++)
        thread_join(&threads[i]);
    free(threads);
    return sound;
}

bool played_nic_run(struct played_nic *nic, struct trial *trial, struct error *error) {
    u32 count = nic->load->queue_count;
    for (u32 i = 0; i < count; i++) {
        nic->plays[i].pace = trial_pace(trial, i, count);
        nic->plays[i].bytes = 0;
        nic->plays[i].time_returns = nic->load->time_returns;
    }
    if (!(nic->queues.on_gpu ? gpu_nic_play : play_on_threads)(nic->plays, count, error))
        return false;
    for (u32 i = 0; i < count; i++) {
        const struct nic_play *play = &nic->plays[i];
        struct load_queue *totals = &nic->load->queues[i];
        double elapsed = (double)(play->elapsed_ns + 1) / NS_PER_S;
        if (play->stalled)
            return fail(error, "no buffer of queue %u has come back for %d s", i, PLAY_STALL_S);
        trial->packets += play->offered - totals->offered;
        trial->bytes += play->bytes;
        trial->lost += play->pace.lost;
        trial->elapsed = elapsed > trial->elapsed ? elapsed : trial->elapsed;
        histogram_merge(&trial->latency, play->latency_out);
        totals->offered = play->offered;
        totals->sent = play->sent;
    }
    return true;
}
