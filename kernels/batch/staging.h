// Brings a batch's frames to where the stages read them, and takes back what they changed.
//
// The CPU works on the buffers in place. The GPU copies each frame across PCIe once, into shared
// memory, because every dependent read of host memory would cost it over a microsecond.
#pragma once

#include "kernels/batch/batch.h"
#include "kernels/batch/turnstile.h"

struct staging {
    SHARED(u8) area;
    u32 area_bytes;
    u8 *spill;
    struct turnstile *turnstile; // NULL if no frame lies across PCIe
};

#ifdef __CUDACC__

DEVICE u32 staging_vectors(const struct packet *packet) {
    return vec16_count((u32)packet->buffer % VEC16_BYTES + packet->length);
}

// An odd number of vec16s, so that equal frames do not all start in the same bank.
DEVICE u32 staging_bytes(const struct packet *packet) {
    return (staging_vectors(packet) | 1) * VEC16_BYTES;
}

DEVICE const struct vec16 *staging_source(const struct packet *packet) {
    return (const struct vec16 *)(packet->buffer - packet->buffer % VEC16_BYTES);
}

DEVICE void staging_place(struct packet *packet, u8 *space, u32 offset) {
    packet->data = space + offset + packet->buffer % VEC16_BYTES;
    packet->scratch = offset;
}

DEVICE void staging_spill(const struct staging *staging, struct packet *packet) {
    FOR_EACH_THREAD (i, staging_vectors(packet))
        ((struct vec16 *)staging->spill)[i] = sys_load_vec16(staging_source(packet) + i);
    if (thread_is_leader())
        staging_place(packet, staging->spill, 0);
}

// A tile copies each frame with coalesced loads, so that PCIe sees long requests.
DEVICE struct tile staging_tile(u32 mean_bytes) {
    u32 width = 4;
    while (width < TILE_MAX_WIDTH && (width + 1) * VEC16_BYTES < mean_bytes)
        width *= 2;
    return tile_of_width(width);
}

DEVICE void staging_copy_from_device(const struct staging *staging, const struct batch *batch,
                                     u32 count, struct tile tile) {
    FOR_EACH_TILE (tile, i, count) {
        const struct vec16 *source = staging_source(&batch->packets[i]);
        struct vec16 *copy = (struct vec16 *)(staging->area + batch->sums[i]);
        u32 vectors = staging_vectors(&batch->packets[i]);
        for (u32 v = tile.lane; v < vectors; v += tile.width)
            async_copy_start(copy + v, source + v);
    }
    async_copy_wait();
}

// Each thread starts several loads, across frames, before it waits for the first.
DEVICE void staging_copy_across_pcie(const struct staging *staging, const struct batch *batch,
                                     u32 count, struct tile tile) {
    for (u32 i = tile.index, first = 0; i < count;) {
        struct vec16 loaded[TILE_LOADS];
        u32 targets[TILE_LOADS];
        UNROLLED
        for (u32 load = 0; load < TILE_LOADS; load++) {
            loaded[load] = {0}; // or it would live in memory, and each load be waited for
            targets[load] = ~0U;
            if (i >= count)
                continue;
            u32 vectors = staging_vectors(&batch->packets[i]);
            u32 v = first + tile.lane;
            if (v < vectors) {
                loaded[load] = sys_load_vec16(staging_source(&batch->packets[i]) + v);
                targets[load] = batch->sums[i] + v * VEC16_BYTES;
            }
            first = first + tile.width < vectors ? first + tile.width : 0;
            i += first ? 0 : tile.count;
        }
        UNROLLED
        for (u32 load = 0; load < TILE_LOADS; load++)
            if (targets[load] != ~0U)
                *(struct vec16 *)(staging->area + targets[load]) = loaded[load];
    }
}

// Returns how many packets fit in shared memory, which is at least one. Thread i must have received
// packet i. With `with_flows`, the end of the area is kept for a copy of each flow.
DEVICE u32 staging_load(struct staging *staging, struct batch *batch, u32 count, bool with_flows) {
    u32 i = thread_index();
    u32 bytes = i < count ? staging_bytes(&batch->packets[i]) : 0;
    u32 copy_bytes = with_flows ? sizeof(struct flow_copy) : 0;
    batch->sums[i] = bytes;
    u32 total = batch_prefix_sum(batch, count);
    struct turnstile *turnstile = staging->turnstile;
    u32 shares = turnstile && thread_is_leader() ? turnstile_shares(total, count) : 0;
    if (shares)
        turnstile_enter(turnstile, shares);
    u32 fitted = __syncthreads_count(i < count && batch->sums[i] + bytes + (i + 1) * copy_bytes <=
                                                      staging->area_bytes);
    if (i < fitted)
        staging_place(&batch->packets[i], staging->area, batch->sums[i]);
    struct tile tile = staging_tile(total / count);
    if (!fitted)
        staging_spill(staging, &batch->packets[0]);
    else if (turnstile)
        staging_copy_across_pcie(staging, batch, fitted, tile);
    else
        staging_copy_from_device(staging, batch, fitted, tile);
    fitted = max_u32(fitted, 1);
    if (thread_is_leader())
        batch->flow_copies = (struct flow_copy *)(staging->area + staging->area_bytes) - fitted;
    block_sync();
    if (shares)
        turnstile_leave(turnstile, shares);
    return fitted;
}

DEVICE void staging_write_back(const struct packet *packet) {
    if (!packet->changed_end)
        return;
    u32 skew = packet->buffer % VEC16_BYTES;
    const struct vec16 *copy = (const struct vec16 *)(packet->data - skew);
    struct vec16 *buffer = (struct vec16 *)(packet->buffer - skew);
    for (u32 v = (skew + packet->changed_begin) / VEC16_BYTES;
         v * VEC16_BYTES < skew + packet->changed_end; v++)
        sys_store_vec16(buffer + v, copy[v]);
}

// Copies the frame to a bounce slot, where it keeps its offset within a vec16.
DEVICE void staging_copy_out(const struct packet *packet, u64 slot, struct tile tile) {
    const struct vec16 *copy = (const struct vec16 *)(packet->data - packet->buffer % VEC16_BYTES);
    for (u32 v = tile.lane; v < staging_vectors(packet); v += tile.width)
        sys_store_vec16((struct vec16 *)slot + v, copy[v]);
}

#else

DEVICE u32 staging_load(struct staging *staging, struct batch *batch, u32 count, bool with_flows) {
    (void)staging;
    (void)with_flows;
    for (u32 i = 0; i < count; i++) {
        batch->packets[i].data = (u8 *)batch->packets[i].buffer;
        __builtin_prefetch(batch->packets[i].data);
    }
    return count;
}

#define staging_write_back(packet) ((void)(packet))

DEVICE void staging_copy_out(const struct packet *packet, u64 slot, struct tile tile) {
    (void)tile;
    memcpy((u8 *)slot + packet->buffer % VEC16_BYTES, packet->data, packet->length);
}

#endif
