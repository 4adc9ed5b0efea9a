// The short ways for plain IPv4 frames give what the general code gives.
#include <string.h>

#include "kernels/flow/key.h"
#include "kernels/net/reset.h"
#include "kernels/stages/checksum.h"
#include "tests/unit/support/testing.h"

enum { FRAMES = 300000, LONGEST = 120, L4 = ETHERNET_BYTES + IPV4_BYTES };

static void parse_in_general(struct packet *packet, u8 *frame, u32 length, u32 wire_length) {
    packet_arrive(packet, (u64)frame, length, 0, 0);
    packet->data = frame;
    packet->wire_length = wire_length;
    packet_parse_any(packet);
}

// Sound TCP or UDP, perhaps padded, and then perhaps with a header byte changed. Returns its
// length.
static u32 make_frame(u64 *random, u8 *frame) {
    u32 length = L4 + TCP_BYTES + random_next(random) % (LONGEST - L4 - TCP_BYTES);
    u32 end = length - random_next(random) % 2 * (random_next(random) % 12);
    bool udp = random_next(random) % 2;
    random_fill(random, frame, LONGEST);
    put_be(frame + ETHERNET_BYTES - 2, TYPE_IPV4 << 8 | 0x45, 3);
    put_be(frame + ETHERNET_BYTES + 2, end - ETHERNET_BYTES, 2);
    put_be(frame + ETHERNET_BYTES + 6, 0x4000, 2);
    frame[ETHERNET_BYTES + 9] = udp ? PROTOCOL_UDP : PROTOCOL_TCP;
    put_be(frame + L4 + (udp ? 4 : 11), udp ? end - L4 : 0x50 + random_next(random) % 3 * 0x10, 2);

    struct packet packet;
    parse_in_general(&packet, frame, length, length);
    checksum_repair(&packet, checksum_check_ip(&packet));
    checksum_repair(&packet, checksum_check_l4(&packet, tile_of_width(1)));
    if (random_next(random) % 2)
        frame[random_next(random) % (L4 + TCP_BYTES)] ^= 1 << random_next(random) % 8;
    if (udp && random_next(random) % 16 == 0)
        put_be(frame + L4 + 6, 0, 2);
    return length;
}

static void both_ways_agree(void **state) {
    (void)state;
    const u64 secret[] = {3, 5};
    u64 random = 1;
    u32 usual = 0;
    u32 good = 0;
    for (u32 i = 0; i < FRAMES; i++) {
        u8 frame[LONGEST];
        u32 wire_length = make_frame(&random, frame);
        u32 length = wire_length - (i % 8 ? 0 : random_next(&random) % 16);
        struct packet general;
        parse_in_general(&general, frame, length, wire_length);
        struct packet quick = general;
        memset(&quick.headers, 0, sizeof quick.headers);
        if (!packet_parse_usual(&quick))
            continue;
        usual++;
        general.headers.flags |= IS_USUAL;
        assert_memory_equal(&quick.headers, &general.headers, offsetof(struct headers, defect) + 1);
        packet_read_seq(&general);
        assert_int_equal(quick.seq, general.seq);
        assert_int_equal(connection_id_of_usual(secret, &quick),
                         connection_id_of(secret, &general));
        bool both_good = checksum_check_ip(&general).status == CHECKSUM_GOOD &&
                         checksum_check_l4(&general, tile_of_width(1)).status == CHECKSUM_GOOD;
        assert_int_equal(checksums_of_usual_are_good(&quick, tile_of_width(1)), both_good);
        good += both_good;
    }
    assert_in_range(usual, FRAMES / 2, FRAMES * 9 / 10);
    assert_in_range(good, usual / 2, usual * 9 / 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(both_ways_agree)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
