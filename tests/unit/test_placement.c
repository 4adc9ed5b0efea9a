// The readers and the ends share as few GPCs as they can with owners, and no TPC.
#include "daemon/engine/placement.h"
#include "tests/unit/support/testing.h"

enum { CLUSTER_BLOCKS = 5, GPCS = 8, NO_GPC = GPCS };

// As an H100 numbers them: a TPC of each GPC in turn, and last those that are in no cluster.
struct gpu {
    u32 sm_count;
    u8 gpc_of_sm[MOST_PLACED_SMS];
};

static struct gpu gpu_with(const u32 *sizes, u32 outside_clusters) {
    struct gpu gpu = {0};
    for (u32 taken = 0; taken < 18; taken += 2)
        for (u32 i = 0; i < 2 * GPCS; i++)
            if (taken < sizes[i / 2])
                gpu.gpc_of_sm[gpu.sm_count++] = (u8)(i / 2);
    while (outside_clusters--)
        gpu.gpc_of_sm[gpu.sm_count++] = NO_GPC;
    return gpu;
}

static struct placement placed_on(const struct gpu *gpu, u32 readers, u32 owners, u32 ends) {
    enum { CLUSTERS = 1000 };
    static u8 clusters[CLUSTERS * CLUSTER_BLOCKS];
    u64 random = 1;
    for (u32 block = 0; block < sizeof clusters; block++) {
        do
            clusters[block] = (u8)(random_next(&random) % gpu->sm_count);
        while (gpu->gpc_of_sm[clusters[block]] != block / CLUSTER_BLOCKS % GPCS);
    }
    struct placement placement = {.first = {0, readers, readers + owners, readers + owners + ends}};
    placement_choose(&placement, clusters, CLUSTERS, CLUSTER_BLOCKS, gpu->sm_count);
    return placement;
}

// GPCS stands for those outside clusters, and anything higher for the whole GPU.
static u32 count_in(const struct gpu *gpu, const struct placement *placement, u32 gpc, u32 kind) {
    u32 count = 0;
    for (u32 sm = 0; sm < gpu->sm_count; sm++)
        count += (gpc > GPCS || gpu->gpc_of_sm[sm] == gpc) && placement->kinds[sm] == kind;
    return count;
}

static void readers_and_ends_share_the_two_largest_gpcs(UNUSED void **state) {
    struct gpu gpu = gpu_with((const u32[]){8, 16, 18, 16, 16, 16, 18, 16}, 8);
    struct placement placement = placed_on(&gpu, 20, 100, 8);
    for (u32 gpc = 0; gpc <= GPCS; gpc++) {
        bool is_largest = gpc == 2 || gpc == 6;
        assert_int_equal(count_in(&gpu, &placement, gpc, PART_READER), is_largest ? 10 : 0);
        assert_int_equal(count_in(&gpu, &placement, gpc, PART_END), is_largest ? 4 : 0);
    }
    for (u32 sm = 0; sm < gpu.sm_count; sm += 2)
        assert_int_equal(placement.kinds[sm], placement.kinds[sm + 1]);
}

static void any_number_of_readers_leaves_the_ends_a_tpc(UNUSED void **state) {
    struct gpu gpu = gpu_with((const u32[]){8, 16, 18, 16, 16, 16, 18, 16}, 8);
    for (u32 readers = 1; readers <= 129; readers++) {
        struct placement placement = placed_on(&gpu, readers, 130 - readers, 2);
        assert_int_equal(count_in(&gpu, &placement, ~0U, PART_READER), readers);
        assert_int_equal(count_in(&gpu, &placement, ~0U, PART_END), 2);
        for (u32 sm = 0; sm < gpu.sm_count; sm += 2)
            assert_int_equal(placement.kinds[sm] == PART_END, placement.kinds[sm + 1] == PART_END);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(readers_and_ends_share_the_two_largest_gpcs),
        cmocka_unit_test(any_number_of_readers_leaves_the_ends_a_tpc)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
