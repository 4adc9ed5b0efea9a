// A set's hash table, which the host changes while workers read it.
//
// An entry is one word, and never moves. It holds 61 bits of a keyed hash in place of its value,
// and other bits of that hash choose its bucket. So a reader needs no lock, and a copy to a GPU
// may land in any order.
#pragma once

#include "lib/short_names.h"

enum { SET_BUCKET_SLOTS = 4 };

// The low bits of a slot. An empty slot has neither of the last two.
enum {
    SET_OVERFLOWED = 1, // in a bucket's first slot: the search goes on in the next bucket
    SET_ITSELF = 2,     // the entry matches its own name, or is a prefix
    SET_BELOW = 4,      // it matches the names below its own
    SET_FLAGS = 7,
};

// Bits 0 to 32 of the first word are for IPv4, and IPv6 starts at the second.
enum { SET_LENGTH_WORDS = 4, SET_FIRST_IPV6_LENGTH = 64 };

enum { SET_SIZE_MASK = 31 };

struct set_head {
    // The slots' address, with the logarithm of the bucket count in its low bits, so that one
    // store moves the set to a larger table.
    u64 slots;
    u64 lengths[SET_LENGTH_WORDS]; // a bit for each prefix length in use
    u64 secret[2];
};

struct set_hash {
    u64 slot; // without SET_OVERFLOWED
    u32 bucket;
};
