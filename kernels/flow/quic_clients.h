// What is known of the QUIC client at some addresses and ports: whether its ClientHello has passed,
// and what the keys of its Initials come from.
//
// There is no lock. One word says all that a packet without an Initial needs. If two attempts tear
// the other words, an Initial fails to decrypt, and is treated like a forged one.
#pragma once

#include "kernels/flow/partials.h"

enum { QUIC_CLIENT_WAYS = 4, QUIC_ATTEMPT_WORDS = 8 };

// The flags that are set decide which client is evicted first, the lowest value.
enum {
    CLIENT_KNOWN = 1,
    CLIENT_BLOCKED = 2, // its latest attempt
    CLIENT_ALLOWED = 4, // any of its attempts, since connections may share a socket
    CLIENT_ACTIVE = 8,  // other packets have followed an allowed attempt
    CLIENT_FLAG_BITS = 4,
    CLIENT_FLAGS = (1 << CLIENT_FLAG_BITS) - 1,
};

// A client's latest attempt to connect.
struct quic_attempt {
    u32 cause;       // of the block
    u32 next_number; // after the highest of its Initials
    u32 id_bytes;
    u8 id[20]; // that it first sent to
};

static_assert(sizeof(struct quic_attempt) == QUIC_ATTEMPT_WORDS * sizeof(u32), "it is copied so");

struct __attribute__((aligned(32))) quic_client_bucket {
    u64 words[QUIC_CLIENT_WAYS]; // from the top: half of the key, the second last seen, the flags
    u32 attempts[QUIC_CLIENT_WAYS][QUIC_ATTEMPT_WORDS];
};

struct quic_client {
    struct quic_client_bucket *bucket;
    u64 word;  // as it was found in `way`
    u32 way;   // its own, or else the one that it would take
    u32 flags; // 0 if it is not in the table
    u32 tag, now_s;
};

// Seconds since the word's client was seen. Another worker's clock may be a little ahead.
DEVICE u32 quic_client_age(u64 word, u32 now_s) {
    int age = (int)((now_s << CLIENT_FLAG_BITS) - ((u32)word & ~CLIENT_FLAGS)) >> CLIENT_FLAG_BITS;
    return age > 0 ? age : 0;
}

// `id` is that of the addresses and UDP ports, and `port` the one that the packet arrived on.
DEVICE_CALL struct quic_client quic_client_find(const struct datagram_tables *tables, u64 id,
                                                u32 port, u32 now_s, u32 timeout_s) {
    u64 key = id + port * 2ULL;
    struct quic_client client = {
        .bucket = &tables->clients[(key >> 32) * tables->client_bucket_count >> 32],
        .tag = (u32)key,
        .now_s = now_s};
    u64 words[QUIC_CLIENT_WAYS];
    u32 least = ~0U;
    UNROLLED
    for (u32 way = 0; way < QUIC_CLIENT_WAYS; way++)
        words[way] = dev_load_u64(&client.bucket->words[way]);
    UNROLLED
    for (u32 way = 0; way < QUIC_CLIENT_WAYS; way++) {
        u32 age = quic_client_age(words[way], now_s);
        bool lives = age <= (words[way] & CLIENT_ALLOWED ? timeout_s : (u32)PARTIAL_SECONDS);
        u32 flags = lives ? words[way] & CLIENT_FLAGS : 0;
        bool own = flags && words[way] >> 32 == client.tag;
        u32 rank = own ? 0 : (flags + 1) << 24 | (0xffffff - min_u32(age, 0xffffff));
        if (rank < least) {
            least = rank;
            client.way = way;
            client.word = words[way];
            client.flags = own ? flags : 0;
        }
    }
    return client;
}

// Returns false if another thread has changed the way since it was found.
DEVICE bool quic_client_save(const struct quic_client *client, u32 flags) {
    u64 word = (u64)client->tag << 32 | client->now_s << CLIENT_FLAG_BITS | flags;
    return word == client->word ||
           dev_cas_u64(&client->bucket->words[client->way], client->word, word);
}

DEVICE void quic_client_save_attempt(const struct quic_client *client,
                                     const struct quic_attempt *attempt) {
    u32 words[QUIC_ATTEMPT_WORDS];
    bytes_copy(words, attempt, sizeof words);
    UNROLLED
    for (u32 i = 0; i < QUIC_ATTEMPT_WORDS; i++)
        dev_store(&client->bucket->attempts[client->way][i], words[i]);
}

// All zeros for an unknown client.
DEVICE struct quic_attempt quic_client_attempt(const struct quic_client *client) {
    u32 words[QUIC_ATTEMPT_WORDS];
    UNROLLED
    for (u32 i = 0; i < QUIC_ATTEMPT_WORDS; i++)
        words[i] = client->flags ? dev_load(&client->bucket->attempts[client->way][i]) : 0;
    struct quic_attempt attempt;
    bytes_copy(&attempt, words, sizeof attempt);
    return attempt;
}
