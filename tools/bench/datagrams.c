// Generated DNS queries and QUIC Initials, each from a client of its own.
#include <stdio.h>
#include <string.h>

#include "kernels/net/build.h"
#include "kernels/net/quic_protection.h"
#include "tools/bench/connections.h"

enum { UDP_AT = ETHERNET_BYTES + IPV4_BYTES, PAYLOAD_AT = UDP_AT + UDP_BYTES };
enum { DNS_PORT = 53, DNS_HEADER_BYTES = 12 };

// It asks for an address, and has an OPT record as most queries do.
static void write_query(u8 *query, u32 number, bool blocked) {
    static const u8 usual[] = "..\1\0\0\1\0\0\0\0\0\1"
                              "\7blocked\7example\0\0\1\0\1"
                              "\0\0\x29\x04\xd0\0\0\0\0\0\0";
    static_assert(PAYLOAD_AT + sizeof usual - 1 == DNS_FRAME_SIZE, "it fills the frame");
    char label[8];
    memcpy(query, usual, sizeof usual - 1);
    put_be(query, number, 2);
    snprintf(label, sizeof label, "w%06u", number % 1000000);
    if (!blocked)
        memcpy(query + DNS_HEADER_BYTES + 1, label, sizeof label - 1);
}

// The ClientHello comes in three CRYPTO frames, the last first, with padding between them.
static void write_frames(u8 *frames, u32 number, bool blocked) {
    enum { RECORD_HEADER_BYTES = 5, PARTS = 3, CRYPTO = 6, TWO_BYTES = 0x4000, PADDING = 100 };
    u8 record[2 * HEAD_MAX_BYTES];
    struct bench_message message = {.number = number,
                                    .head = HEAD_TLS,
                                    .violation = blocked ? BY_SERVER_NAME : HARMLESS,
                                    .full_headers = true};
    u32 length = message_write(record, &message) - RECORD_HEADER_BYTES;
    for (u32 part = PARTS; part-- > 0;) {
        u32 offset = length * part / PARTS;
        u32 bytes = length * (part + 1) / PARTS - offset;
        frames[0] = CRYPTO;
        put_be(frames + 1, (TWO_BYTES | offset) << 16 | TWO_BYTES | bytes, 4);
        memcpy(frames + 5, record + RECORD_HEADER_BYTES + offset, bytes);
        frames += 5 + bytes + PADDING;
    }
}

// Its packet number is 0, in one byte.
static void write_initial(u8 *packet, u32 number, bool blocked) {
    enum { ID_AT = 6, ID_BYTES = 8, NUMBER_AT = ID_AT + ID_BYTES + 4, FRAMES_AT = NUMBER_AT + 1 };
    enum { BYTES = QUIC_FRAME_SIZE - PAYLOAD_AT, TAG_AT = BYTES - GCM_TAG_BYTES };
    static const u8 start[ID_AT] = {0xc0, 0, 0, 0, 1, ID_BYTES};
    struct tile alone = tile_of_width(1);
    memset(packet, 0, BYTES);
    memcpy(packet, start, sizeof start);
    put_be(packet + ID_AT, number, 4);
    put_be(packet + NUMBER_AT - 2, 0x4000 | (BYTES - NUMBER_AT), 2);
    write_frames(packet + FRAMES_AT, number, blocked);

    struct quic_keys keys;
    struct aes_key key;
    struct aes_block encrypted[BYTES / AES_BYTES];
    quic_derive_keys(alone, QUIC_V1, text_of(packet + ID_AT, ID_BYTES), &keys);
    struct gcm_message message = {.nonce = keys.iv,
                                  .associated = text_of(packet, FRAMES_AT),
                                  .encrypted = text_of(packet + FRAMES_AT, TAG_AT - FRAMES_AT)};
    aes_expand_key(keys.key, &key);
    gcm_apply_key_stream(alone, &key, keys.iv, message.encrypted, encrypted);
    memcpy(packet + FRAMES_AT, encrypted, message.encrypted.length);
    struct aes_block tag = gcm_tag_share(alone, &key, &message);
    memcpy(packet + TAG_AT, &tag, sizeof tag);
    struct quic_header header = {.packet = text_of(packet, BYTES), .number_at = NUMBER_AT};
    u64 mask = quic_header_mask(&keys, &header, &key);
    packet[0] ^= mask;
    packet[NUMBER_AT] ^= mask >> 8;
}

static void write_headers(u8 *frame, u32 length, u32 number, u32 server_port) {
    static const u8 headers[PAYLOAD_AT] =
        "\2\0\0\0\0\2\2\0\0\0\0\1\x08\0"
        "\x45\0\0\0\0\0\x40\0\x40\x11\0\0\xc6\x12\0\0\xc6\x13\0\1";
    u8 *ip = frame + ETHERNET_BYTES;
    u8 *udp = frame + UDP_AT;
    memcpy(frame, headers, sizeof headers);
    put_be(ip + 2, length - ETHERNET_BYTES, 2);
    put_be(ip + 14, number, 2);
    put_be(ip + 10, ~sum_header(ip, IPV4_BYTES), 2);
    put_be(udp, (0x8000 + (number >> 16)) << 16 | server_port, 4);
    put_be(udp + 4, length - UDP_AT, 2);
    u32 sum = sum_fold(sum_header(ip + 12, 8) + PROTOCOL_UDP + length - UDP_AT +
                       sum_bytes(tile_of_width(1), udp, length - UDP_AT));
    put_be(udp + 6, sum == 0xffff ? sum : ~sum, 2);
}

void datagrams_write_round(struct connection_writer *writer) {
    struct generated *generated = writer->generated;
    bool quic = writer->kind == TRAFFIC_QUIC;
    struct blocked_counts *counts = &generated->blocked[quic ? BY_SERVER_NAME : BY_QUERY];
    for (u32 step = 0; step < ROUND_PACKETS; step++) {
        u8 *frame = (u8 *)writer->frames[step]->buffer;
        u32 number = writer->round * ROUND_PACKETS + step;
        bool blocked = number % 100 == 0;
        (quic ? write_initial : write_query)(frame + PAYLOAD_AT, number, blocked);
        write_headers(frame, writer->frame_size, number, quic ? QUIC_PORT : DNS_PORT);
        writer->frames[step]->length = writer->frame_size;
        counts->messages += blocked;
        counts->frames += blocked;
        counts->unsearched_bytes += blocked ? writer->frame_size - PAYLOAD_AT : 0;
    }
    *(quic ? &generated->hellos : &generated->queries) += ROUND_PACKETS;
    generated->flows += ROUND_PACKETS;
    generated->frames += ROUND_PACKETS;
    generated->bytes += (u64)ROUND_PACKETS * writer->frame_size;
    generated->payload_bytes += (u64)ROUND_PACKETS * (writer->frame_size - PAYLOAD_AT);
}
