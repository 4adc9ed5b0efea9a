// HMAC-SHA-256 (FIPS 180-4, RFC 2104) for short keys and messages, in big-endian words.
#pragma once

#include "kernels/util/constant.h"
#include "kernels/util/text.h"

enum { SHA256_WORDS = 8, SHA256_BLOCK_WORDS = 16, SHA256_BLOCK_BYTES = 64 };

struct sha256 {
    u32 words[SHA256_WORDS];
};

struct sha256_block {
    u32 words[SHA256_BLOCK_WORDS];
};

CONSTANT_TABLE u32 sha256_round_constants[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};

DEVICE u32 rotated_right(u32 word, u32 bits) {
    return word >> bits | word << (32 - bits);
}

DEVICE u32 sha256_next_word(const u32 *w, u32 i) {
    u32 early = w[(i + 1) % 16];
    u32 late = w[(i + 14) % 16];
    return w[i] + (rotated_right(early, 7) ^ rotated_right(early, 18) ^ early >> 3) +
           w[(i + 9) % 16] + (rotated_right(late, 17) ^ rotated_right(late, 19) ^ late >> 10);
}

// The working variables stay in place, and their roles move on with each round.
DEVICE void sha256_round(u32 *v, u32 round, u32 input) {
    u32 a = v[(16 - round) % 8];
    u32 b = v[(17 - round) % 8];
    u32 c = v[(18 - round) % 8];
    u32 e = v[(20 - round) % 8];
    u32 sum = v[(23 - round) % 8] + input +
              (rotated_right(e, 6) ^ rotated_right(e, 11) ^ rotated_right(e, 25)) +
              ((e & v[(21 - round) % 8]) ^ (~e & v[(22 - round) % 8]));
    v[(19 - round) % 8] += sum;
    v[(23 - round) % 8] = sum + ((a & b) ^ (a & c) ^ (b & c)) +
                          (rotated_right(a, 2) ^ rotated_right(a, 13) ^ rotated_right(a, 22));
}

DEVICE_CALL struct sha256 sha256_compress(struct sha256 state, struct sha256_block block) {
    struct sha256 working = state;
    ROLLED
    for (u32 first = 0; first < 64; first += SHA256_BLOCK_WORDS) {
        UNROLLED
        for (u32 i = 0; i < SHA256_BLOCK_WORDS; i++) {
            sha256_round(working.words, i, block.words[i] + sha256_round_constants[first + i]);
            block.words[i] = sha256_next_word(block.words, i);
        }
    }
    UNROLLED
    for (u32 i = 0; i < SHA256_WORDS; i++)
        state.words[i] += working.words[i];
    return state;
}

enum { HMAC_INNER_PAD = 0x36363636, HMAC_OUTER_PAD = 0x5c5c5c5c };

// The states after the two blocks that a key fills.
struct hmac_key {
    struct sha256 inner, outer;
};

DEVICE struct sha256 hmac_take_key(struct sha256 key, u32 pad) {
    struct sha256 start = {{0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c,
                            0x1f83d9ab, 0x5be0cd19}};
    struct sha256_block block;
    UNROLLED
    for (u32 i = 0; i < SHA256_BLOCK_WORDS; i++)
        block.words[i] = (i < SHA256_WORDS ? key.words[i] : 0) ^ pad;
    return sha256_compress(start, block);
}

// A shorter key is padded with zeros.
DEVICE struct hmac_key hmac_key_of(struct sha256 key) {
    return (struct hmac_key){.inner = hmac_take_key(key, HMAC_INNER_PAD),
                             .outer = hmac_take_key(key, HMAC_OUTER_PAD)};
}

// For a message of at most 31 bytes.
DEVICE struct sha256 hmac(const struct hmac_key *key, struct text message) {
    struct sha256_block block = {{0}};
    UNROLLED
    for (u32 i = 0; i < sizeof(struct sha256); i++) {
        u32 byte = i < message.length ? message.bytes[i] : (u32)(i == message.length) << 7;
        block.words[i / 4] |= byte << (24 - i % 4 * 8);
    }
    block.words[SHA256_BLOCK_WORDS - 1] = (SHA256_BLOCK_BYTES + message.length) * 8;
    struct sha256 inner = sha256_compress(key->inner, block);
    UNROLLED
    for (u32 i = 0; i < SHA256_WORDS; i++)
        block.words[i] = inner.words[i];
    block.words[SHA256_WORDS] = 1U << 31;
    block.words[SHA256_BLOCK_WORDS - 1] = (SHA256_BLOCK_BYTES + sizeof inner) * 8;
    return sha256_compress(key->outer, block);
}
