// The input is frames, each after a byte for its length, and one for its time and its snap length.
#include "tests/fuzz/support/fuzz.h"
#include "tests/unit/support/solo.h"

static const char spec[] = FUZZ_PIPELINE(
    "checksum: {on_bad: fix},"
    "acl: {rules: [{dst_port: 7, action: reset}, {src: '::/1', over: 1pps, action: count}]},"
    "http_filter: {rules: [{path: /a*, action: reset}], on_undecided: pass},"
    "content_filter: {rules: [{contains: [abc, 'hex:0102030405060708'], action: reset}]},"
    "tls_filter: {on_other: drop, enforce: false}");

static void check_resets(const struct program *program, const struct packet *packet) {
    for (u32 target = RESET_SENDER; target <= RESET_RECEIVER; target *= 2) {
        if (!(packet->resets & target))
            continue;
        u8 frame[GENERATED_FRAME_BYTES];
        struct packet reset;
        reset_build(program, packet, target, &reset, frame);
        reset.headers = (struct headers){0};
        packet_parse(&reset);
        REQUIRE(packet_is_segment(&reset) && reset.headers.tcp_flags == (TCP_RST | TCP_ACK));
        REQUIRE(checksum_check_l4(&reset, tile_of_width(1)).status == CHECKSUM_GOOD);
    }
}

int LLVMFuzzerTestOneInput(const u8 *bytes, size_t length) {
    static struct solo *solo;
    static u64 time_s;
    if (!solo)
        solo = solo_create(fuzz_program(spec), 16);
    time_s += 100000; // so that the flows of earlier inputs have timed out
    for (size_t at = 0, size; at + 2 <= length; at += 2 + size) {
        u8 frame[256];
        size = min_u32(bytes[at], length - at - 2);
        u32 cut = bytes[at + 1] & 0x80 ? 100 : 0;
        time_s += bytes[at + 1] & 0x7f;
        memcpy(frame, bytes + at + 2, size);
        struct packet packet = solo_judge(solo, frame, size, size + cut, time_s * 1000000000);
        REQUIRE(packet.outcome.verdict == VERDICT_FORWARD || packet.outcome.reason);
        check_resets(solo->context.program, &packet);
    }
    return 0;
}
