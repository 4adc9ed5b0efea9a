// How the lanes of one worker cooperate: a thread block on the GPU, a single thread on the CPU.
//
// All lanes share a batch; a team, a slice of one warp, shares a packet. Functions named lanes_*
// that wait or return a common result must be reached by every lane, team_* ones by every lane of
// the team.
//
// "Outside" memory is shared with a NIC, the Linux kernel or a host thread. Every outside word has
// one writer, because PCIe offers no atomics. "Common" memory is shared by the workers of one
// device, and has atomics.
#pragma once

#include <assert.h>

#include "kernels/platform/pointers.h"
#include "kernels/sizes.h"

struct team {
    u32 lane;  // within the team
    u32 width; // a power of two
    u32 mask;  // the team's lanes within their warp
    u32 index;
    u32 count; // of teams
};

// The widest load and store, and the unit in which frames cross PCIe.
struct __attribute__((aligned(16))) granule {
    u64 low, high;
};

enum { GRANULE_BYTES = sizeof(struct granule) };

// For a record of which each lane has one. Shared memory serves lanes whose addresses differ by a
// multiple of 128 bytes one after the other.
#define ASSERT_SPREAD_OVER_BANKS(type) \
    static_assert(sizeof(type) % 16 == 8, "its size must be an odd number of eight bytes")

#ifdef __CUDACC__
#include "kernels/platform/lanes_gpu.h"
#else
#include "kernels/platform/lanes_cpu.h"
#endif

#define FOR_EACH_LANE(i, limit) for (u32 i = lane_index(); (i) < (limit); (i) += LANE_COUNT)
#define FOR_EACH_TEAM(team, i, limit) for (u32 i = (team).index; (i) < (limit); (i) += (team).count)

DEVICE u32 granules_for(u32 bytes) {
    return (bytes + GRANULE_BYTES - 1) / GRANULE_BYTES;
}

DEVICE bool lane_leads(void) {
    return lane_index() == 0;
}

DEVICE bool team_leads(struct team team) {
    return team.lane == 0;
}

// The widest teams that still give each of `items` a team of its own.
DEVICE struct team team_for_each_of(u32 items) {
    u32 width = TEAM_MAX_WIDTH;
    while (width > 1 && width * items > LANE_COUNT)
        width /= 2;
    return team_of_width(width);
}
