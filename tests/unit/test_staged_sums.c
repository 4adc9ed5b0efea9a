// A warp copies and sums frames, on fibres. A wrong sum would only send a good frame to the general
// code, so a replay cannot show it.
#include <string.h>

#include "kernels/batch/staging.h"
#include "kernels/net/packet.h"
#include "kernels/stages/checksum.h"
#include "tests/unit/support/testing.h"

enum { BURSTS = 60, LONGEST = 5000, ROOM = 5120, L4 = ETHERNET_BYTES + IPV4_BYTES };

static _Alignas(VEC16_BYTES) u8 buffers[WARP_LANES][ROOM], slots[WARP_LANES][ROOM];
static struct packet packets[WARP_LANES];
static u32 count;

static void stage(UNUSED u32 block) {
    staging_load_to_slots((struct burst){.packets = packets, .count = count}, true);
}

static void make_burst(u64 *random) {
    count = 1 + random_next(random) % WARP_LANES;
    for (u32 i = 0; i < count; i++) {
        u32 skew = random_next(random) % VEC16_BYTES;
        u32 length = 60 + random_next(random) % (random_next(random) % 2 ? 200 : LONGEST - 60);
        random_fill(random, buffers[i], ROOM);
        packet_arrive(&packets[i], (u64)&buffers[i][skew], length, 0, 0);
        packets[i].data = &slots[i][skew];
        packets[i].headers.l4 = L4;
        packets[i].headers.end = length - random_next(random) % 20;
    }
}

static void at_any_alignment_length_and_padding(void **state) {
    (void)state;
    const struct tile alone = tile_of_width(1);
    u64 random = 1;
    for (u32 burst = 0; burst < BURSTS; burst++) {
        make_burst(&random);
        fibres_launch_sized(stage, 1, WARP_LANES);
        for (const struct packet *packet = packets; packet < packets + count; packet++) {
            assert_memory_equal(packet->data, (const u8 *)packet->buffer, packet->length);
            if (packet->length > 128 || packet->staged_sum)
                assert_int_equal(checksum_staged_l4(packet, alone),
                                 sum_bytes(alone, packet->data + L4, packet->headers.end - L4));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(at_any_alignment_length_and_padding)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
