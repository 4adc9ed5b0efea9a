// Damaged frames are judged by their own bytes alone, wherever they lie and whatever lies beyond.
#include <stdlib.h>
#include <string.h>

#include "tests/unit/support/rig.h"
#include "tests/unit/support/solo.h"

enum { FRAMES = 30000, LONGEST = 400, FLOWS = 2 * FRAMES };

static const char spec[] =
    "version: 1\n"
    "ports: {wire: {driver: pcap}}\n"
    "pipelines:\n"
    "  - {name: lenient, from: wire, match: {vlan: 1-4095}, on_malformed: pass, stages: &stages [\n"
    "      checksum: {on_bad: fix},\n"
    // These are all of one datagram, and a GPU takes a datagram's fragments in any order.
    "      acl: {rules: [{fragment: true, action: drop}]},\n"
    "      http_filter: {rules: [{path: /admin*, dst: '::/0', action: drop},\n"
    "                            {host: .b.example, action: drop},\n"
    "                            {header: {X: '*y'}, action: drop}]},\n"
    "      forward: {to: wire}]}\n"
    "  - {name: strict, from: wire, stages: *stages}\n";

struct piece {
    const char *bytes;
    u32 length;
};

#define PIECE(literal) {(literal), sizeof(literal) - 1}
#define ADDRESSES "\2\0\0\0\0\2\2\0\0\0\0\1"
#define IPV6_ADDRESS "\x20\1\x0d\xb8\0\0\0\0\0\0\0\0\0\0\0\1"
// An IP length of zero takes the rest of the frame, so these join up whatever follows.
#define IPV4(first, protocol) first "\0\0\0\0\1\0\0\x40" protocol "\0\0\xc0\0\2\1\xc0\0\2\2"
#define IPV6(next) "\x60\0\0\0\0\0" next "\x40" IPV6_ADDRESS IPV6_ADDRESS
#define TCP "\x9c\x40\0\x50\0\0\0\1\0\0\0\1\x50\x18\xff\xff\0\0\0\0"
#define REQUEST "POST /x/../%61dmin?q HTTP/1.1\r\nHost: a.example:80\r\nContent-Length: 2\r\n\r\nab"

static const struct piece seeds[] = {
    PIECE(ADDRESSES "\x08\0" IPV4("\x45", "\6") TCP REQUEST "GET http://b.example/ HTTP/1.0\n\n"),
    PIECE(ADDRESSES "\x81\0\0\5\x08\0" IPV4("\x47", "\6") "\1\x83\7\4\1\2\3\4" TCP REQUEST),
    PIECE(ADDRESSES "\x88\xa8\0\1\x81\0\0\2\x86\xdd" IPV6(
        "\x2b") "\x3c\2\0\1\0\0\0\0" IPV6_ADDRESS "\6\2\1\2\0\0\xc9\x10" IPV6_ADDRESS TCP REQUEST),
    PIECE(ADDRESSES "\x86\xdd" IPV6("\x2c") "\x11\0\0\0\0\0\0\1"
                                            "\0\x35\0\x35\0\x0c\1\1data"),
    PIECE(ADDRESSES "\x88\x47\0\1\0\x40\0\2\1\x40" IPV4("\x45", "\1") "\x08\0\0\0\0\1\0\1ping"),
    PIECE(ADDRESSES "\x88\x64\x11\0\0\1\0\0\0\x57" IPV6("\x33") "\6\1\0\0\0\0\0\1\0\0\0\1" TCP
                                                                "GET / HTTP/1.1\r\nX: xy\r\n\r\n"),
    PIECE(ADDRESSES "\x89\x26\0\0\0\1\x81\0\0\5\0\x80\xaa\xaa\3\0\0\0\x08\0" IPV4("\x45", "\6")
              TCP REQUEST),
    PIECE(ADDRESSES "\x88\xe5\0\0\0\0\0\1\x22\xf3\0\x3f\0\1\0\2" ADDRESSES
                    "\x89\x4f\0\2\2\2\0\0\1\2" IPV6("\6") TCP REQUEST),
};

// Every seed is cut at every length, and after that also has bytes changed.
static u32 damaged_frame(u32 number, u8 *frame) {
    u64 random = number;
    struct piece seed = seeds[number % COUNT_OF(seeds)];
    u32 round = number / COUNT_OF(seeds);
    memcpy(frame, seed.bytes, seed.length);
    u8 *tcp = memmem(frame, seed.length, TCP, TCP_BYTES);
    for (u32 changes = round < seed.length ? 0 : round % 4; changes; changes--)
        frame[random_next(&random) % seed.length] = (u8)random_next(&random);
    // The source port is never damaged, so that each frame has a connection of its own. A second
    // frame's verdict would depend on whether the first one's spare buffer has been reused.
    if (tcp)
        put_be(tcp, number, 2);
    if (round < seed.length)
        return round;
    return round % 3 ? seed.length : (u32)(random_next(&random) % seed.length);
}

static void a_frame_cut_by_the_snap_length_is_never_malformed(void **state) {
    (void)state;
    struct spec *compiled = spec_from(spec);
    for (size_t i = 0; i < COUNT_OF(seeds); i++) {
        for (u32 length = 0; length <= seeds[i].length; length++) {
            u8 frame[LONGEST];
            memcpy(frame, seeds[i].bytes, length);
            struct solo *solo = solo_create(compiled->program, 16);
            struct outcome outcome = solo_judge(solo, frame, length, seeds[i].length, 0).outcome;
            solo_free(solo);
            assert_true(outcome.verdict == VERDICT_FORWARD || outcome.reason == REASON_RULE);
        }
    }
    spec_free(compiled);
}

// Returns the number of the next frame that is forwarded, and counts the drops before it.
static u32 next_forwarded(struct solo *solo, u32 number, u8 *frame, u32 *length, u64 *drops) {
    for (; number < FRAMES; number++) {
        *length = damaged_frame(number, frame);
        struct outcome outcome = solo_judge(solo, frame, *length, *length, 0).outcome;
        if (outcome.verdict == VERDICT_FORWARD)
            break;
        drops[outcome.reason]++;
    }
    return number;
}

static void verdicts_ignore_alignment_and_the_bytes_around_a_frame(void **state) {
    (void)state;
    struct rig *rig = rig_start(spec, (struct rig_shape){GW_FORMAT_XDP, 1024, 1024});
    struct solo *solo = solo_create(rig->spec->program, FLOWS);
    u64 random = 1;
    u64 drops[REASON_END] = {0};
    u8 expected[LONGEST];
    u8 taken[RIG_BUFFER_BYTES];
    u32 length = 0;
    u32 awaited = next_forwarded(solo, 0, expected, &length, drops);
    for (u32 offered = 0; offered < FRAMES || awaited < FRAMES; rig_wait(rig)) {
        for (u8 *buffer; offered < FRAMES && (buffer = rig_buffer(rig, 0)); offered++) {
            random_fill(&random, buffer, LONGEST + 128);
            u8 *frame = buffer + random_next(&random) % 64;
            u8 damaged[LONGEST];
            u32 size = damaged_frame(offered, damaged);
            rig_offer(rig, 0, memcpy(frame, damaged, size), size);
        }
        rig_publish(rig, 0);
        for (int size; (size = rig_take(rig, 0, taken)) >= 0;) {
            assert_int_equal(size, length);
            assert_memory_equal(taken, expected, length);
            awaited = next_forwarded(solo, awaited + 1, expected, &length, drops);
        }
    }
    rig_await_buffers(rig, 0, 0);
    for (u32 reason = 1; reason < REASON_END; reason++)
        assert_int_equal(rig_drops(rig, reason), drops[reason]);
    // The damage must have reached every layer.
    assert_true(drops[REASON_MALFORMED_LINK] && drops[REASON_MALFORMED_IP] &&
                drops[REASON_MALFORMED_L4] && drops[REASON_RULE] &&
                drops[REASON_UNDECIDED_AMBIGUOUS] && rig_verdicts(rig, VERDICT_FORWARD));
    solo_free(solo);
    rig_free(rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_frame_cut_by_the_snap_length_is_never_malformed),
        cmocka_unit_test(verdicts_ignore_alignment_and_the_bytes_around_a_frame),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
