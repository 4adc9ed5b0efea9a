// Brings a batch's frames to where the stages read them, and takes back what they changed.
//
// The CPU works on the buffers in place. The GPU copies each frame across PCIe once, into shared
// memory, because every dependent read of host memory would cost it over a microsecond.
#pragma once

#include "kernels/batch.h"
#include "kernels/turnstile.h"

struct staging {
    NEAR(u8) area;
    u32 area_bytes;
    u8 *spill;
    struct turnstile *turnstile; // NULL if no frame lies across PCIe
};

#ifdef __CUDACC__

DEVICE u32 staging_granules(const struct packet *packet) {
    return ((u32)packet->buffer % GRANULE_BYTES + packet->length + GRANULE_BYTES - 1) /
           GRANULE_BYTES;
}

// An odd number of granules, so that equal frames do not all start in the same bank.
DEVICE u32 staging_bytes(const struct packet *packet) {
    return (staging_granules(packet) | 1) * GRANULE_BYTES;
}

DEVICE const struct granule *staging_source(const struct packet *packet) {
    return (const struct granule *)(packet->buffer - packet->buffer % GRANULE_BYTES);
}

DEVICE void staging_place(struct packet *packet, u8 *space, u32 offset) {
    packet->data = space + offset + packet->buffer % GRANULE_BYTES;
    packet->scratch = offset;
}

DEVICE void staging_spill(const struct staging *staging, struct packet *packet) {
    FOR_EACH_LANE (i, staging_granules(packet))
        ((struct granule *)staging->spill)[i] = outside_load_granule(staging_source(packet) + i);
    if (lane_leads())
        staging_place(packet, staging->spill, 0);
}

// A team takes a frame, so that neighbouring lanes read neighbouring granules and PCIe sees long
// requests.
DEVICE struct team staging_team(u32 mean_bytes) {
    u32 width = 4;
    while (width < TEAM_MAX_WIDTH && (width + 1) * GRANULE_BYTES < mean_bytes)
        width *= 2;
    return team_of_width(width);
}

DEVICE void staging_copy_from_device(const struct staging *staging, const struct batch *batch,
                                     u32 count, struct team team) {
    FOR_EACH_TEAM (team, i, count) {
        const struct granule *source = staging_source(&batch->packets[i]);
        struct granule *copy = (struct granule *)(staging->area + batch->sums[i]);
        u32 granules = staging_granules(&batch->packets[i]);
        for (u32 g = team.lane; g < granules; g += team.width)
            device_start_copy(copy + g, source + g);
    }
    device_await_copies();
}

// Each lane starts several loads, across frames, before it waits for the first.
DEVICE void staging_copy_across_pcie(const struct staging *staging, const struct batch *batch,
                                     u32 count, struct team team) {
    for (u32 i = team.index, first = 0; i < count;) {
        struct granule loaded[TEAM_LOADS];
        u32 targets[TEAM_LOADS];
#pragma unroll
        for (u32 load = 0; load < TEAM_LOADS; load++) {
            loaded[load] = {0, 0}; // or it would live in memory, and each load be waited for
            targets[load] = ~0U;
            if (i >= count)
                continue;
            u32 granules = staging_granules(&batch->packets[i]);
            u32 g = first + team.lane;
            if (g < granules) {
                loaded[load] = outside_load_granule(staging_source(&batch->packets[i]) + g);
                targets[load] = batch->sums[i] + g * GRANULE_BYTES;
            }
            first = first + team.width < granules ? first + team.width : 0;
            i += first ? 0 : team.count;
        }
#pragma unroll
        for (u32 load = 0; load < TEAM_LOADS; load++)
            if (targets[load] != ~0U)
                *(struct granule *)(staging->area + targets[load]) = loaded[load];
    }
}

// Returns how many packets, at least one, were brought in. Lane i must have received packet i.
// The copies of their flows, if wanted, take the area's end.
DEVICE u32 staging_load(struct staging *staging, struct batch *batch, u32 count, bool with_flows) {
    u32 i = lane_index();
    u32 bytes = i < count ? staging_bytes(&batch->packets[i]) : 0;
    u32 copy_bytes = with_flows ? sizeof(struct flow_copy) : 0;
    batch->sums[i] = bytes;
    u32 total = lanes_prefix_sum(batch->sums, count);
    struct turnstile *turnstile = staging->turnstile;
    u32 shares = turnstile && lane_leads() ? turnstile_shares(total, count) : 0;
    if (shares)
        turnstile_enter(turnstile, shares);
    u32 fitted = __syncthreads_count(i < count && batch->sums[i] + bytes + (i + 1) * copy_bytes <=
                                                      staging->area_bytes);
    if (i < fitted)
        staging_place(&batch->packets[i], staging->area, batch->sums[i]);
    struct team team = staging_team(total / count);
    if (!fitted)
        staging_spill(staging, &batch->packets[0]);
    else if (turnstile)
        staging_copy_across_pcie(staging, batch, fitted, team);
    else
        staging_copy_from_device(staging, batch, fitted, team);
    fitted = max_u32(fitted, 1);
    if (lane_leads())
        batch->flow_copies = (struct flow_copy *)(staging->area + staging->area_bytes) - fitted;
    lanes_sync();
    if (shares)
        turnstile_leave(turnstile, shares);
    return fitted;
}

DEVICE void staging_write_back(const struct packet *packet) {
    if (!packet->changed_end)
        return;
    u32 skew = packet->buffer % GRANULE_BYTES;
    const struct granule *copy = (const struct granule *)(packet->data - skew);
    struct granule *buffer = (struct granule *)(packet->buffer - skew);
    for (u32 g = (skew + packet->changed_begin) / GRANULE_BYTES;
         g * GRANULE_BYTES < skew + packet->changed_end; g++)
        outside_store_granule(buffer + g, copy[g]);
}

// The frame keeps its offset within a granule.
DEVICE void staging_copy_out(const struct packet *packet, u64 slot, struct team team) {
    const struct granule *copy =
        (const struct granule *)(packet->data - packet->buffer % GRANULE_BYTES);
    for (u32 g = team.lane; g < staging_granules(packet); g += team.width)
        outside_store_granule((struct granule *)slot + g, copy[g]);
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

DEVICE void staging_write_back(const struct packet *packet) {
    (void)packet;
}

DEVICE void staging_copy_out(const struct packet *packet, u64 slot, struct team team) {
    (void)team;
    memcpy((u8 *)slot + packet->buffer % GRANULE_BYTES, packet->data, packet->length);
}

#endif
