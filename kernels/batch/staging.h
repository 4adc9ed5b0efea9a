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
// frames, before it waits for the first. It leaves out the frames of over `most_vectors`.
DEVICE void staging_load(struct burst burst, struct tile tile, u32 most_vectors) {
    enum { LOADS = 6 };
    for (u32 i = tile.index, first = 0; i < burst.count;) {
        struct vec16 loaded[LOADS];
        struct vec16 *targets[LOADS];
        UNROLLED
        for (u32 load = 0; load < LOADS; load++) {
            const struct packet *packet = &burst.packets[min_u32(i, burst.count - 1)];
            u32 skew = packet->buffer % VEC16_BYTES;
            u32 vectors = staging_vectors(skew, packet->length);
            vectors = vectors <= most_vectors ? vectors : 0;
            u32 v = first + tile.lane;
            bool wanted = i < burst.count && v < vectors;
            loaded[load] =
                frame_load_vec16_if(wanted, (const struct vec16 *)(packet->buffer - skew) + v);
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

// A stretch of a frame, of which each lane copies a few vec16s.
enum { STRETCH_LOADS = 3, STRETCH_VECTORS = STRETCH_LOADS * WARP_LANES };

struct stretch {
    struct vec16 loaded[STRETCH_LOADS];
    struct vec16 *target; // of the lane's first
    int left;             // vec16s from there to the frame's end
};

// It loads nothing unless `wanted`.
DEVICE struct stretch stretch_load(const struct packet *packet, u32 first, bool wanted) {
    u32 skew = packet->buffer % VEC16_BYTES;
    u32 own = first + lane_index();
    const struct vec16 *source = (const struct vec16 *)(packet->buffer - skew) + own;
    struct stretch stretch = {.target = (struct vec16 *)(packet->data - skew) + own,
                              .left =
                                  wanted ? (int)(staging_vectors(skew, packet->length) - own) : 0};
    UNROLLED
    for (int load = 0; load < STRETCH_LOADS; load++)
        stretch.loaded[load] =
            frame_load_vec16_if(load * WARP_LANES < stretch.left, source + load * WARP_LANES);
    return stretch;
}

// Every lane gets the stretch's sum.
DEVICE u32 stretch_store(const struct stretch *stretch) {
    u64 sum = 0;
    UNROLLED
    for (int load = 0; load < STRETCH_LOADS; load++) {
        if (load * WARP_LANES < stretch->left)
            frame_store_vec16(stretch->target + load * WARP_LANES, stretch->loaded[load]);
        sum += sum_vec16(stretch->loaded[load]);
    }
    return warp_sum(sum_fold(sum));
}

// For frames whose `data` is in global memory, where a lane would take long to sum its own. So the
// whole warp copies each that is not short, and leaves the sum of its vec16s in `staged_sum`. That
// takes a few trips, so frames in GPU memory are first all fetched to L2.
DEVICE void staging_load_to_slots(struct burst burst, bool are_in_gpu_memory) {
    enum { SHORT_VECTORS = 8, STRETCHES = 4, PREFETCH_VECTORS = 4 };
    struct packet *packets = &DEREF(burst.packets);
    struct packet *own = &packets[min_u32(lane_index(), burst.count - 1)];
    u32 vectors = lane_index() < burst.count ? staging_vectors(own->buffer, own->length) : 0;
    u32 frames = warp_ballot(vectors > SHORT_VECTORS);
    u64 own_sum = 0;
    ROLLED
    for (u32 v = 0; are_in_gpu_memory && vectors > SHORT_VECTORS && v < vectors;
         v += PREFETCH_VECTORS)
        dev_prefetch((const u8 *)own->buffer + v * VEC16_BYTES);
    warp_sync();
    if (bit_count(frames) < burst.count)
        staging_load(burst, staging_tile(0), SHORT_VECTORS);
    for (u32 first = 0; frames;) {
        struct stretch stretches[STRETCHES];
        u32 own_stretches = 0;
        UNROLLED
        for (u32 s = 0; s < STRETCHES; s++) {
            u32 i = frames ? lowest_bit(frames) : 0;
            stretches[s] = stretch_load(&packets[i], first, frames);
            own_stretches |= (u32)(i == lane_index()) << s;
            bool is_last = stretches[s].left + (int)lane_index() <= STRETCH_VECTORS;
            first = is_last ? 0 : first + STRETCH_VECTORS;
            frames &= frames - is_last;
        }
        UNROLLED
        for (u32 s = 0; s < STRETCHES; s++) {
            u32 sum = stretch_store(&stretches[s]);
            own_sum += own_stretches >> s & 1 ? sum : 0;
        }
    }
    if (lane_index() < burst.count)
        own->staged_sum = sum_swap(sum_fold(own_sum));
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
