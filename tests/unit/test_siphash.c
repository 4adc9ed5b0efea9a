// Known answers for the hash behind connection keys: SipHash-1-3 with 128 bits of output. They come
// from OpenSSL 3.0.19, given each message on its standard input:
//
//   openssl mac -macopt hexkey:000102030405060708090a0b0c0d0e0f -macopt size:16
//       -macopt c-rounds:1 -macopt d-rounds:3 SIPHASH
#include <stdio.h>
#include <string.h>

#include "kernels/flow/key.h"
#include "tests/unit/support/testing.h"

static const u64 secret[2] = {0x0706050403020100, 0x0f0e0d0c0b0a0908};

// SipHash's output is its two words, each with the lowest byte first.
static void assert_hash(struct connection_key key, const char *expected) {
    char text[2 * sizeof key + 1];
    snprintf(text, sizeof text, "%016lX%016lX", __builtin_bswap64(key.id),
             __builtin_bswap64(key.more));
    assert_string_equal(text, expected);
}

// As in the reference implementation's vectors, a message is the bytes 0, 1, 2 and so on.
static void the_rounds_are_those_of_siphash_1_3(void **state) {
    (void)state;
    static const struct {
        u64 length;
        const char *hash;
    } answers[] = {
        {.length = 0, .hash = "E77EBCB22788A5BEFD62DB6ADD303001"},
        {.length = 7, .hash = "1084B923F2AAE0C3A62F2EC80848AB77"},
        {.length = 8, .hash = "AA12FEE1D5E3DAB4724F16AB35F9C799"},
        {.length = 20, .hash = "3C2C2F11BB90CF0BE335CA9B2E91E9B7"},
        {.length = 44, .hash = "CD91396C44AF4F5185578D9DD9803F0A"},
        {.length = 63, .hash = "4C5800E34EFE426F079F6B0AA75260AD"},
    };
    for (size_t i = 0; i < COUNT_OF(answers); i++) {
        struct sip sip = sip_start(secret);
        u64 word = 0;
        for (u64 byte = 0; byte < answers[i].length; byte++) {
            word |= byte << byte % 8 * 8;
            if (byte % 8 == 7) {
                sip_take(&sip, word);
                word = 0;
            }
        }
        sip_take(&sip, answers[i].length << 56 | word);
        assert_hash(sip_finish(&sip), answers[i].hash);
    }
}

#define MACS "\2\0\0\0\0\2\2\0\0\0\0\1"
#define IPV4 "\x08\0\x45\0\0\x28\0\0\0\0\x40\6\0\0\xc6\x33\x64\1\xcb\0\x71\2"
#define IPV6_ADDRESS(fourth, last) "\x20\1\x0d" fourth "\0\0\0\0\0\0\0\0\0\0\0" last
#define IPV6 "\x86\xdd\x60\0\0\0\0\x14\6\x40" IPV6_ADDRESS("\xb8", "\1") IPV6_ADDRESS("\xb9", "\2")
#define SYN_40000_TO_80 "\x9c\x40\0\x50\0\0\0\0\0\0\0\0\x50\2\0\0\0\0\0\0"

// The source is the lower end of each connection here, so the key's lowest bit is 0.
static struct connection_key key_of(const u8 *bytes, u32 length) {
    u8 *frame = memcpy(test_malloc(length), bytes, length);
    struct packet packet;
    packet_arrive(&packet, (u64)frame, length, 0, 0);
    packet.data = frame;
    packet_parse(&packet);
    struct connection_key key = connection_key_of(secret, &packet);
    test_free(frame);
    return key;
}

// The messages are little-endian words: the addresses, the VLAN ID, and 32 bits for both ports.
static void a_connections_key_is_the_hash_of_its_ends(void **state) {
    (void)state;
    const u8 plain[] = MACS IPV4 SYN_40000_TO_80;
    const u8 tagged[] = MACS "\x81\0\0\5" IPV4 SYN_40000_TO_80;
    const u8 ipv6[] = MACS IPV6 SYN_40000_TO_80;
    // 027100cb016433c6 0000000000000000 5000409c
    assert_hash(key_of(plain, sizeof plain), "B44A954881916667AC6465313DCF0F4C");
    // 027100cb016433c6 0500000000000000 5000409c
    assert_hash(key_of(tagged, sizeof tagged), "CE427739BA84E5CFF43740B108AF7247");
    // 00000000b80d0120 00000000b90d0120 0100000000000000 0200000000000000 0000000000000000 5000409c
    // The hash of this one has its lowest bit set, where a key has the direction.
    assert_hash(connection_key_reversed(key_of(ipv6, sizeof ipv6)),
                "79CBFA7312BEA908F7A12966D12F45A9");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_rounds_are_those_of_siphash_1_3),
        cmocka_unit_test(a_connections_key_is_the_hash_of_its_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
