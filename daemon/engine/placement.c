#include "daemon/engine/placement.h"

#include <string.h>

enum { TPC_SMS = 2 };

// A GPC goes by the lowest number among its multiprocessors.
struct gpcs {
    u8 of_sm[MOST_PLACED_SMS];
    u32 sizes[MOST_PLACED_SMS];
};

static void join_gpcs(struct gpcs *gpcs, u32 one_sm, u32 other_sm) {
    u8 kept = (u8)min_u32(gpcs->of_sm[one_sm], gpcs->of_sm[other_sm]);
    u8 given_up = (u8)max_u32(gpcs->of_sm[one_sm], gpcs->of_sm[other_sm]);
    for (u32 sm = 0; kept != given_up && sm < MOST_PLACED_SMS; sm++)
        gpcs->of_sm[sm] = gpcs->of_sm[sm] == given_up ? kept : gpcs->of_sm[sm];
}

// The blocks of a cluster run in one GPC.
static struct gpcs find_gpcs(const u8 *clusters, u32 blocks, u32 cluster_blocks, u32 sm_count) {
    struct gpcs gpcs = {0};
    for (u32 sm = 0; sm < MOST_PLACED_SMS; sm++)
        gpcs.of_sm[sm] = (u8)sm;
    for (u32 block = 0; block < blocks; block++)
        join_gpcs(&gpcs, clusters[block], clusters[block - block % cluster_blocks]);
    for (u32 sm = 0; sm < sm_count; sm++)
        gpcs.sizes[gpcs.of_sm[sm]]++;
    return gpcs;
}

// Lists the largest GPCs that together have so many multiprocessors, and returns their number.
static u32 list_largest_gpcs(struct gpcs gpcs, u32 wanted, u8 *chosen) {
    u32 count = 0;
    for (u32 room = 0; room < wanted; count++) {
        u32 largest = 0;
        for (u32 gpc = 0; gpc < MOST_PLACED_SMS; gpc++)
            largest = gpcs.sizes[gpc] > gpcs.sizes[largest] ? gpc : largest;
        room += gpcs.sizes[largest];
        gpcs.sizes[largest] = 0;
        chosen[count] = (u8)largest;
    }
    return count;
}

void placement_choose(struct placement *placement, const u8 *clusters, u32 cluster_count,
                      u32 cluster_blocks, u32 sm_count) {
    struct gpcs gpcs =
        find_gpcs(clusters, cluster_count * cluster_blocks, cluster_blocks, sm_count);
    u32 ends = placement->first[PART_KIND_COUNT] - placement->first[PART_END];
    u32 wanted = ends + placement->first[PART_OWNER];
    u8 chosen[MOST_PLACED_SMS];
    u32 gpc_count = list_largest_gpcs(gpcs, wanted, chosen);
    memset(placement->kinds, PART_OWNER, sizeof placement->kinds);

    // The GPCs take turns to give a TPC. Its two multiprocessors disturb each other most of all, so
    // the ends come first: after an odd number of readers they would share two TPCs with others.
    for (u32 turn = 0, placed = 0; placed < wanted; turn++) {
        for (u32 sm = 0, given = 0; sm < sm_count && given < TPC_SMS && placed < wanted; sm++) {
            if (gpcs.of_sm[sm] == chosen[turn % gpc_count] && placement->kinds[sm] == PART_OWNER) {
                placement->kinds[sm] = placed++ < ends ? PART_END : PART_READER;
                given++;
            }
        }
    }
}
