// SipHash-1-3, a word at a time. Without the secret, a sender cannot make two inputs collide.
#pragma once

#include "gpuwire/device/threads.h"
#include "lib/short_names.h"

struct sip {
    u64 a, b, c, d;
};

DEVICE u64 rotated(u64 word, u32 bits) {
    return word << bits | word >> (64 - bits);
}

DEVICE void sip_round(struct sip *sip) {
    sip->a += sip->b;
    sip->c += sip->d;
    sip->b = rotated(sip->b, 13) ^ sip->a;
    sip->d = rotated(sip->d, 16) ^ sip->c;
    sip->a = rotated(sip->a, 32) + sip->d;
    sip->c += sip->b;
    sip->b = rotated(sip->b, 17) ^ sip->c;
    sip->d = rotated(sip->d, 21) ^ sip->a;
    sip->c = rotated(sip->c, 32);
}

DEVICE struct sip sip_start(const u64 *secret) {
    return (struct sip){.a = secret[0] ^ 0x736f6d6570736575,
                        .b = secret[1] ^ 0x646f72616e646f6d ^ 0xee,
                        .c = secret[0] ^ 0x6c7967656e657261,
                        .d = secret[1] ^ 0x7465646279746573};
}

DEVICE void sip_take(struct sip *sip, u64 word) {
    sip->d ^= word;
    sip_round(sip);
    sip->a ^= word;
}

DEVICE u64 sip_squeeze(struct sip *sip) {
    ROLLED
    for (u32 round = 0; round < 3; round++)
        sip_round(sip);
    return sip->a ^ sip->b ^ sip->c ^ sip->d;
}

// The last word passed to sip_take must have had the message's length in its top byte.
DEVICE u64 sip_first_half(struct sip *sip) {
    sip->c ^= 0xee;
    return sip_squeeze(sip);
}

// Only after sip_first_half.
DEVICE u64 sip_second_half(struct sip *sip) {
    sip->b ^= 0xdd;
    return sip_squeeze(sip);
}
