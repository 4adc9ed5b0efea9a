// The input is one frame. It goes to the stage's address with right checksums and, if it
// acknowledges 0, with a right cookie, since a fuzzer would find none of these.
#include "tests/fuzz/support/fuzz.h"
#include "tests/unit/support/solo.h"

static const char spec[] =
    FUZZ_PIPELINE("checksum: {on_bad: fix},"
                  "respond: {address: [65.65.65.65, '4141:4141:4141:4141:4141:4141:4141:4141'],"
                  "          icmp_echo: true, http: {}, rate: none}");

static void help_along(const struct solo *solo, u8 *frame, u32 length) {
    struct packet packet;
    packet_arrive(&packet, (u64)frame, length, 0, 0);
    packet.data = frame;
    packet_parse(&packet);
    if (packet.headers.flags & HAS_ADDRESSES && frame[dst_address_offset(&packet.headers)] != 0xff)
        memset(frame + dst_address_offset(&packet.headers), 'A', address_bytes(&packet.headers));
    if (!packet_is_segment(&packet) || packet_ack(&packet))
        return;
    struct connection_key key =
        connection_key_of(solo->context.engine_state->flows.secret, &packet);
    put_be(frame + packet.headers.l4 + 8, cookie_of(key, packet_seq(&packet), 0, 1) + 1, 4);
}

static void check_reply(const struct program *program, const struct packet *request) {
    static u8 frame[GENERATED_FRAME_BYTES + MAX_REPLY_MTU];
    struct text body = reply_body(program, request, request->reply, request->reply_detail);
    u32 start = reply_header_bytes(request, request->reply);
    REQUIRE(start + VEC16_BYTES <= GENERATED_FRAME_BYTES);
    bytes_clear(frame, GENERATED_FRAME_BYTES);
    reply_write_headers(program, request, PAGE_MTU, frame);
    bytes_copy(frame + start, body.bytes, body.length);

    struct packet reply;
    packet_arrive(&reply, (u64)frame, start + body.length, 0, 0);
    reply.data = frame;
    packet_parse(&reply);
    REQUIRE(!reply.headers.defect && !(frame[MAC_BYTES] & 1));
    REQUIRE(checksum_check_ip(&reply).status != CHECKSUM_BAD);
    REQUIRE(request->reply == REPLY_ARP ||
            checksum_check_l4(&reply, tile_of_width(1)).status == CHECKSUM_GOOD);
}

int LLVMFuzzerTestOneInput(const u8 *bytes, size_t length) {
    static struct solo *solo;
    u8 frame[1024];
    if (!solo)
        solo = solo_create(fuzz_program(spec), 16);
    u32 size = min_u32(length, sizeof frame);
    memcpy(frame, bytes, size);
    help_along(solo, frame, size);
    struct packet packet = solo_judge(solo, frame, size, size, 0);
    if (packet.outcome.verdict == VERDICT_RESPOND)
        check_reply(solo->context.program, &packet);
    return 0;
}
