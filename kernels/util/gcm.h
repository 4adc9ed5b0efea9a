// AES-GCM (NIST SP 800-38D) with a nonce of 96 bits. The lanes of a tile share a message's blocks.
#pragma once

#include "kernels/util/aes.h"

enum { GCM_TAG_BYTES = AES_BYTES };

// A polynomial of 128 bits. As GCM has it, the top bit of `high` is the constant term.
struct polynomial {
    u64 high, low;
};

// A GPU has no carry-less multiplication. If only every fourth bit takes part in an ordinary one,
// the carries stay in the three bits between.
DEVICE u64 carryless_32(u32 a, u32 b) {
    u64 product = 0;
    UNROLLED
    for (u32 phase = 0; phase < 4; phase++) {
        u64 sum = 0;
        UNROLLED
        for (u32 i = 0; i < 4; i++)
            sum ^= (u64)(a & 0x11111111U << i) * (b & 0x11111111U << (phase - i) % 4);
        product |= sum & 0x1111111111111111ULL << phase;
    }
    return product;
}

// This and polynomial_multiply use Karatsuba's three products.
DEVICE_CALL struct polynomial carryless_64(u64 a, u64 b) {
    u64 high = carryless_32(a >> 32, b >> 32);
    u64 low = carryless_32(a, b);
    u64 middle = carryless_32(a ^ a >> 32, b ^ b >> 32) ^ high ^ low;
    return (struct polynomial){.high = high ^ middle >> 32, .low = low ^ middle << 32};
}

// Modulo x^128 + x^7 + x^2 + x + 1.
DEVICE_CALL struct polynomial polynomial_multiply(struct polynomial a, struct polynomial b) {
    struct polynomial high = carryless_64(a.high, b.high);
    struct polynomial low = carryless_64(a.low, b.low);
    struct polynomial middle = carryless_64(a.high ^ a.low, b.high ^ b.low);
    u64 second = high.low ^ middle.high ^ high.high ^ low.high;
    u64 third = low.high ^ middle.low ^ high.low ^ low.low;
    // The product of two reversed polynomials lies one bit too low.
    u64 words[4] = {high.high << 1 | second >> 63, second << 1 | third >> 63,
                    third << 1 | low.low >> 63, low.low << 1};
    UNROLLED
    for (u32 i = 3; i >= 2; i--) {
        u64 excess = words[i];
        words[i - 2] ^= excess ^ excess >> 1 ^ excess >> 2 ^ excess >> 7;
        words[i - 1] ^= excess << 63 ^ excess << 62 ^ excess << 57;
    }
    return (struct polynomial){.high = words[0], .low = words[1]};
}

DEVICE struct polynomial polynomial_of(struct aes_block block) {
    return (struct polynomial){
        .high = (u64)word_reversed(block.words[0]) << 32 | word_reversed(block.words[1]),
        .low = (u64)word_reversed(block.words[2]) << 32 | word_reversed(block.words[3])};
}

struct gcm_message {
    struct aes_block nonce; // in its first three words
    struct text associated;
    struct text encrypted;
};

DEVICE u32 gcm_blocks(struct text text) {
    return (text.length + AES_BYTES - 1) / AES_BYTES;
}

DEVICE struct polynomial gcm_hashed_block(const struct gcm_message *message, u32 index) {
    u32 before = gcm_blocks(message->associated);
    struct text text = index < before ? message->associated : message->encrypted;
    u32 at = (index < before ? index : index - before) * AES_BYTES;
    if (at < text.length)
        return polynomial_of(aes_block_at(text, at));
    return (struct polynomial){.high = message->associated.length * 8ULL,
                               .low = message->encrypted.length * 8ULL};
}

// GHASH multiplies the n-th block from the end by the n-th power of `point`. So each lane can sum
// every width-th block by Horner's rule, and then multiply by the power that it still lacks.
DEVICE struct polynomial gcm_hash_share(struct tile tile, const struct gcm_message *message,
                                        struct polynomial point) {
    struct polynomial stride = point;
    struct polynomial rest = point;
    ROLLED
    for (u32 bit = 1; bit < tile.width; bit *= 2) {
        if (tile.lane & bit)
            rest = polynomial_multiply(rest, stride);
        stride = polynomial_multiply(stride, stride);
    }
    u32 last = gcm_blocks(message->associated) + gcm_blocks(message->encrypted);
    struct polynomial sum = {0};
    ROLLED
    for (u32 i = (last - tile.lane) & (tile.width - 1); i <= last; i += tile.width) {
        struct polynomial block = gcm_hashed_block(message, i);
        block.high ^= sum.high;
        block.low ^= sum.low;
        sum = polynomial_multiply(block, i + tile.width <= last ? stride : rest);
    }
    return sum;
}

DEVICE struct aes_block gcm_key_stream(const struct aes_key *key, struct aes_block nonce,
                                       u32 counter) {
    nonce.words[3] = word_reversed(counter);
    return aes_encrypt(key, nonce);
}

// The tag is the XOR of what the tile's lanes get.
DEVICE struct aes_block gcm_tag_share(struct tile tile, const struct aes_key *key,
                                      const struct gcm_message *message) {
    struct aes_block tag = {{0}};
    struct polynomial share = gcm_hash_share(tile, message, polynomial_of(aes_encrypt(key, tag)));
    UNROLLED
    for (u32 i = 0; i < AES_WORDS; i++)
        tag.words[i] = word_reversed((i < 2 ? share.high : share.low) >> (i % 2 ? 0 : 32));
    return tile_is_leader(tile) ? aes_xor(tag, gcm_key_stream(key, message->nonce, 1)) : tag;
}

// Encrypts or decrypts this lane's share of the text, into whole blocks.
DEVICE void gcm_apply_key_stream(struct tile tile, const struct aes_key *key,
                                 struct aes_block nonce, struct text text, struct aes_block *to) {
    ROLLED
    for (u32 i = tile.lane; i < gcm_blocks(text); i += tile.width)
        to[i] = aes_xor(aes_block_at(text, i * AES_BYTES), gcm_key_stream(key, nonce, i + 2));
}
