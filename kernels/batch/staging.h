// Brings a burst's frames to where the stages read them, and takes back what they changed.
//
// The CPU works on the buffers in place. The GPU copies each frame across PCIe once, into shared
// memory, because every dependent read of host memory would cost it over a microsecond.
#pragma once

#include "kernels/batch/batch.h"
#include "kernels/util/checksum.h"

DEVICE u32 staging_vectors(u64 buffer, u32 length) {
    return vec16_count((u32)buffer % VEC16_BYTES + length);
}

// An odd number of vec16s, so that equal frames do not all start in the same bank.
DEVICE u32 staging_bytes(u64 buffer, u32 length) {
    return (staging_vectors(buffer, length) | 1) * VEC16_BYTES;
}

#if WARP_LANES > 1

// A tile copies each frame with coalesced loads, so that PCIe sees long requests.
DEVICE struct tile staging_tile(u32 mean_bytes) {
    u32 width = 4;
    while (width < WARP_LANES && (width + 1) * VEC16_BYTES < mean_bytes)
        width *= 2;
    return warp_tile_of_width(width);
}

// Copies each packet's frame from its buffer to its `data`. Each lane starts several loads, across
// frames, before it waits for the first.
DEVICE void staging_load(struct burst burst, struct tile tile) {
    enum { LOADS = 6 };
    for (u32 i = tile.index, first = 0; i < burst.count;) {
        struct vec16 loaded[LOADS];
        struct vec16 *targets[LOADS];
        UNROLLED
        for (u32 load = 0; load < LOADS; load++) {
            const struct packet *packet = &burst.packets[min_u32(i, burst.count - 1)];
            u32 skew = packet->buffer % VEC16_BYTES;
            u32 vectors = staging_vectors(skew, packet->length);
            u32 v = first + tile.lane;
            bool wanted = i < burst.count && v < vectors;
            loaded[load] =
                sys_load_vec16_if(wanted, (const struct vec16 *)(packet->buffer - skew) + v);
            targets[load] = wanted ? (struct vec16 *)(packet->data - skew) + v : NULL;
            first = first + tile.width < vectors ? first + tile.width : 0;
            i += first ? 0 : tile.count;
        }
        UNROLLED
        for (u32 load = 0; load < LOADS; load++)
            if (targets[load])
                *targets[load] = loaded[load];
    }
}

// The same for long frames that go to global memory, where a lane would take long to sum its own.
// The whole warp copies each, and leaves the sum of its vec16s in `staged_sum`.
DEVICE void staging_load_and_sum(struct burst burst) {
    enum { LOADS = 8 };
    u32 own_sum = 0;
    for (u32 i = 0, v = lane_index(); i < burst.count;) {
        struct vec16 loaded[LOADS];
        struct vec16 *targets[LOADS];
        u32 own_loads = 0;
        UNROLLED
        for (u32 load = 0; load < LOADS; load++) {
            const struct packet *packet = &burst.packets[min_u32(i, burst.count - 1)];
            u32 skew = packet->buffer % VEC16_BYTES;
            u32 vectors = staging_vectors(skew, packet->length);
            bool wanted = i < burst.count && v < vectors;
            loaded[load] =
                sys_load_vec16_if(wanted, (const struct vec16 *)(packet->buffer - skew) + v);
            targets[load] = wanted ? (struct vec16 *)(packet->data - skew) + v : NULL;
            own_loads |= (u32)(i == lane_index()) << load;
            bool is_last = v - lane_index() + WARP_LANES >= vectors;
            v = is_last ? lane_index() : v + WARP_LANES;
            i += is_last;
        }
        UNROLLED
        for (u32 load = 0; load < LOADS; load++) {
            if (targets[load])
                *gw_as_global(targets[load]) = loaded[load];
            u32 sum = warp_sum(sum_fold(sum_vec16(loaded[load])));
            own_sum += own_loads >> load & 1 ? sum : 0;
        }
    }
    if (lane_index() < burst.count)
        burst.packets[lane_index()].staged_sum = sum_swap(sum_fold(own_sum));
}

DEVICE void staging_write_back(const struct packet *packet) {
    u32 skew = packet->buffer % VEC16_BYTES;
    const struct vec16 *copy = (const struct vec16 *)(packet->data - skew);
    struct vec16 *buffer = (struct vec16 *)(packet->buffer - skew);
    for (u32 v = (skew + packet->changed_begin) / VEC16_BYTES;
         v * VEC16_BYTES < skew + packet->changed_end; v++)
        sys_store_vec16(buffer + v, copy[v]);
}

// Copies the frame to a slot, where it keeps its offset within a vec16.
DEVICE void staging_copy_out(const struct packet *packet, u64 slot, struct tile tile) {
    const struct vec16 *copy = (const struct vec16 *)(packet->data - packet->buffer % VEC16_BYTES);
    ROLLED
    for (u32 v = tile.lane, end = staging_vectors(packet->buffer, packet->length); v < end;
         v += tile.width)
        sys_store_vec16((struct vec16 *)slot + v, copy[v]);
}

#else

#define staging_write_back(packet) ((void)(packet))

DEVICE void staging_copy_out(const struct packet *packet, u64 slot, struct tile tile) {
    (void)tile;
    memcpy((u8 *)slot + packet->buffer % VEC16_BYTES, packet->data, packet->length);
}

#endif
