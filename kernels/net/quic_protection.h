// Removes the protection from a client's Initial packet (RFC 9001 section 5, RFC 9369 section 3.3).
// Anyone can derive the keys, from the connection ID that the client first sent to.
#pragma once

#include "kernels/net/quic_packet.h"
#include "kernels/util/gcm.h"
#include "kernels/util/sha256.h"

struct quic_keys {
    struct aes_block key, iv, header_key;
};

// By enum quic_version.
CONSTANT_TABLE struct sha256 quic_salts[QUIC_UNKNOWN] = {
    {{0x38762cf7, 0xf55934b3, 0x4d179ae6, 0xa4c80cad, 0xccbb7f0a}},
    {{0x0dede3de, 0xf700a6db, 0x819381be, 0x6e269dcb, 0xf9bd2ed9}},
    {{0xafbfec28, 0x9993d24c, 0x9e9786f1, 0x9c6111e0, 0x4390a899}},
    {{0xc3eef712, 0xc72ebb5a, 0x11a7d243, 0x2bb46365, 0xbef9f502}},
};

// What HKDF-Expand-Label hashes (RFC 8446 section 7.1): the output's length, the label after its
// length, an empty context, and the number of the first block.
#define QUIC_LABEL(bytes, length, label) "\0" bytes length "tls13 " label "\0\1"

enum { QUIC_KEYS = 3, QUIC_LABEL_FRAME_BYTES = 5 };

// For version 2 or not, in the order of struct quic_keys.
CONSTANT_TABLE u8 quic_labels[2][QUIC_KEYS][24] = {
    {QUIC_LABEL("\x10", "\x0e", "quic key"), QUIC_LABEL("\x0c", "\x0d", "quic iv"),
     QUIC_LABEL("\x10", "\x0d", "quic hp")},
    {QUIC_LABEL("\x10", "\x10", "quicv2 key"), QUIC_LABEL("\x0c", "\x0f", "quicv2 iv"),
     QUIC_LABEL("\x10", "\x0f", "quicv2 hp")}};

DEVICE_CALL struct aes_block quic_expand(const struct hmac_key *secret, u32 version, u32 key) {
    const u8 *label = quic_labels[version == QUIC_V2][key];
    struct sha256 hash = hmac(secret, text_of(label, QUIC_LABEL_FRAME_BYTES + label[2]));
    struct aes_block block;
    UNROLLED
    for (u32 i = 0; i < AES_WORDS; i++)
        block.words[i] = word_reversed(hash.words[i]);
    return block;
}

// Neighbouring lanes hash one of the key's two blocks each.
DEVICE_CALL struct hmac_key quic_hmac_key_of(struct tile tile, struct sha256 key) {
    if (tile.width == 1)
        return hmac_key_of(key);
    struct sha256 own = hmac_take_key(key, tile.lane % 2 ? HMAC_OUTER_PAD : HMAC_INNER_PAD);
    struct hmac_key both;
    UNROLLED
    for (u32 i = 0; i < SHA256_WORDS; i++) {
        both.inner.words[i] = warp_shuffle(own.words[i], lane_index() & ~1U);
        both.outer.words[i] = warp_shuffle(own.words[i], lane_index() | 1);
    }
    return both;
}

DEVICE struct aes_block quic_block_of_lane(struct tile tile, struct aes_block own, u32 lane) {
    UNROLLED
    for (u32 i = 0; i < AES_WORDS; i++)
        own.words[i] = warp_shuffle(own.words[i], lane_index() - tile.lane + lane);
    return own;
}

// Every lane of a warp calls it. A tile of four lanes or more takes 9 hashes' time in place of 16.
DEVICE_CALL void quic_derive_keys(struct tile tile, u32 version, struct text id,
                                  struct quic_keys *keys) {
    struct hmac_key secret = quic_hmac_key_of(tile, quic_salts[version]);
    secret = quic_hmac_key_of(tile, hmac(&secret, id));
    secret = quic_hmac_key_of(tile, hmac(&secret, TEXT(QUIC_LABEL("\x20", "\x0f", "client in"))));
    if (tile.width < QUIC_KEYS) {
        *keys =
            (struct quic_keys){quic_expand(&secret, version, 0), quic_expand(&secret, version, 1),
                               quic_expand(&secret, version, 2)};
        return;
    }
    struct aes_block own = quic_expand(&secret, version, tile.lane % QUIC_KEYS);
    *keys = (struct quic_keys){quic_block_of_lane(tile, own, 0), quic_block_of_lane(tile, own, 1),
                               quic_block_of_lane(tile, own, 2)};
}

// The mask for the first byte and the packet number, from a sample four bytes after that starts.
DEVICE u64 quic_header_mask(const struct quic_keys *keys, const struct quic_header *header,
                            struct aes_key *room) {
    aes_expand_key(keys->header_key, room);
    struct aes_block mask = aes_encrypt(room, aes_block_at(header->packet, header->number_at + 4));
    return ((u64)mask.words[1] << 32 | mask.words[0]) & ~0xf0ULL;
}

// RFC 9000 section 17.1: of the numbers that end in these bytes, the nearest to the expected one.
DEVICE u32 quic_full_number(u32 truncated, u32 bytes, u32 expected) {
    u32 window = bytes < 4 ? 1U << 8 * bytes : 0;
    u32 number = (expected & -window) | truncated;
    if (number < expected && expected - number >= window / 2)
        return number + window;
    return number > expected && number - expected > window / 2 && number >= window ? number - window
                                                                                   : number;
}

struct quic_opened {
    struct text frames; // absent unless the packet is authentic
    u32 number;
};

// Copies this lane's share of the header without its protection, and returns the header's length.
DEVICE u32 quic_unmask_header(struct tile tile, const struct quic_header *header, u64 mask,
                              u8 *to) {
    const u8 *bytes = header->packet.bytes;
    u32 length = header->number_at + ((bytes[0] ^ mask) & 3) + 1;
    ROLLED
    for (u32 i = tile.lane; i < length; i += tile.width) {
        u32 place = i < header->number_at ? 0 : i - header->number_at + 1;
        to[i] = bytes[i] ^ (place || !i ? mask >> 8 * place : 0);
    }
    return length;
}

// Every lane of a warp calls it. Returns whether the XOR of the tile's blocks is zero.
DEVICE bool quic_shares_cancel(struct tile tile, struct aes_block share) {
    ROLLED
    for (u32 distance = 1; distance < tile.width; distance *= 2) {
        UNROLLED
        for (u32 i = 0; i < AES_WORDS; i++)
            share.words[i] ^= warp_shuffle(share.words[i], lane_index() ^ distance);
    }
    return !(share.words[0] | share.words[1] | share.words[2] | share.words[3]);
}

// Every lane of a warp calls it, and those of a tile get the same answer. A tile with nothing to
// open has an empty packet. `room` must be as long as the packet. `expected` is the packet number
// after the highest so far.
//
// Only the whole warp synchronises. Tiles that did so on their own could diverge, and would then
// take turns through thousands of instructions that they can share.
DEVICE_CALL struct quic_opened quic_open(struct tile tile, const struct quic_keys *keys,
                                         const struct quic_header *header, u32 expected,
                                         struct aes_block *room) {
    struct text packet = header->packet;
    struct quic_opened opened = {0};
    struct gcm_message message = {.nonce = keys->iv};
    struct aes_block share = {{0}};
    struct aes_key key;
    u8 *plain = (u8 *)room;
    u32 start = 0;
    warp_sync(); // the room is free
    if (packet.length >= header->number_at + 4 + AES_BYTES)
        start = quic_unmask_header(tile, header, quic_header_mask(keys, header, &key), plain);
    warp_sync();
    if (start) {
        u32 tag_at = packet.length - GCM_TAG_BYTES;
        ROLLED
        for (u32 i = header->number_at; i < start; i++)
            opened.number = opened.number << 8 | plain[i];
        opened.number = quic_full_number(opened.number, start - header->number_at, expected);
        message.nonce.words[2] ^= word_reversed(opened.number);
        message.associated = text_of(plain, start);
        message.encrypted = text_from(text_before(packet, tag_at), start);
        aes_expand_key(keys->key, &key);
        share = gcm_tag_share(tile, &key, &message);
        if (tile_is_leader(tile))
            share = aes_xor(share, aes_block_at(packet, tag_at));
    }
    warp_sync(); // all have read the header
    if (quic_shares_cancel(tile, share) && start) {
        gcm_apply_key_stream(tile, &key, message.nonce, message.encrypted, room);
        opened.frames = text_of(plain, message.encrypted.length);
    }
    warp_sync();
    return opened;
}
