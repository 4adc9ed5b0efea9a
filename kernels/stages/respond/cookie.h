// SYN cookies. The sequence number of a SYN-ACK encodes all that the server must remember:
//
//     bits 31-14  a hash of the connection, the client's first number, the period and the MSS
//     bits 13-11  the client's MSS, as an index for cookie_size
//     bits 10-0   the offset: a hash of the connection alone
//
// Only the client's first segment can be checked against the whole cookie, and only it gets a page.
// For a later segment, the offset still tells how much the client has acknowledged.
#pragma once

#include "kernels/flow/key.h"
#include "kernels/net/segment.h"

enum {
    COOKIE_PERIOD_S = 64,
    COOKIE_SIZE_SHIFT = 11,
    COOKIE_SIZE_COUNT = 8,
    COOKIE_OFFSET_MASK = (1 << COOKIE_SIZE_SHIFT) - 1,
    COOKIE_PROOF_SHIFT = 14,
};

DEVICE u32 cookie_size(u32 index) {
    const u16 sizes[COOKIE_SIZE_COUNT] = {88, 536, 1024, 1220, 1360, 1400, 1440, 1460};
    return sizes[index];
}

DEVICE_CALL u32 cookie_hash(struct connection_key key, u64 first, u64 second) {
    const u64 secret[2] = {key.id, key.more};
    struct sip sip = sip_start(secret);
    sip_take(&sip, first);
    sip_take(&sip, 15ULL << 56 | second);
    return (u32)sip_finish(&sip).id;
}

DEVICE u32 cookie_offset(struct connection_key key) {
    return cookie_hash(key, 0, COOKIE_SIZE_COUNT) & COOKIE_OFFSET_MASK;
}

DEVICE u32 cookie_of(struct connection_key key, u32 first_data_seq, u32 period, u32 size_index) {
    u32 proof = cookie_hash(key, (u64)period << 32 | first_data_seq, size_index);
    return proof << COOKIE_PROOF_SHIFT | size_index << COOKIE_SIZE_SHIFT | cookie_offset(key);
}

DEVICE u32 packet_ack(const struct packet *packet) {
    return frame_u32(packet->data, packet->headers.l4 + 8);
}

// `mss` is at least cookie_size(0).
DEVICE u32 cookie_for_syn(struct connection_key key, const struct packet *syn, u32 mss) {
    u32 index = COOKIE_SIZE_COUNT - 1;
    while (cookie_size(index) > mss)
        index--;
    return cookie_of(key, packet_first_data_seq(syn), packet_seconds(syn) / COOKIE_PERIOD_S, index);
}

// How many sequence numbers after the SYN-ACK the segment acknowledges.
DEVICE u32 cookie_acknowledged(struct connection_key key, const struct packet *packet) {
    return (packet_ack(packet) - 1 - cookie_offset(key)) & COOKIE_OFFSET_MASK;
}

// Returns the client's MSS if this segment is the first of its stream, and otherwise 0.
DEVICE u32 cookie_redeem(struct connection_key key, const struct packet *packet) {
    u32 cookie = packet_ack(packet) - 1;
    u32 index = (cookie >> COOKIE_SIZE_SHIFT) % COOKIE_SIZE_COUNT;
    u32 period = packet_seconds(packet) / COOKIE_PERIOD_S;
    for (u32 age = 0; age < 2; age++)
        if (cookie == cookie_of(key, packet_seq(packet), period - age, index))
            return cookie_size(index);
    return 0;
}
