// What the slots of a reorder buffer hold; see abi/reorder.h. A word that another part polls
// carries a tag, which tells it from the word that the slot held a lap earlier.
#pragma once

#include "kernels/abi/reorder.h"
#include "kernels/abi/taps.h"
#include "kernels/net/tags.h"

enum { BURST_NUMBER_BITS = 16 };

static_assert(1 << BURST_NUMBER_BITS > MOST_REORDER_SLOTS, "a tag must change with each lap");

// Consecutive packets for one warp, with the parity of their program's generation.
struct __attribute__((aligned(8))) burst_word {
    u32 seqn : SEQN_BITS;
    u32 parity : 1;
    u32 more : 5; // the number of packets after the first

    // The owners whose turn it is; see worker/turns.h. With none, a hash chooses among them all.
    u32 first_owner : 7;
    u32 owners : 7;
    u32 ends_turn : 1; // it is the last burst of the receiver's step
    u32 tag : BURST_NUMBER_BITS + 1;
};

static_assert(sizeof(struct burst_word) == sizeof(u64), "it is one store");

DEVICE struct burst_word burst_word_of(u64 word) {
    struct burst_word burst;
    bytes_copy(&burst, &word, sizeof burst);
    return burst;
}

// It is never 0, and so nor is the word.
DEVICE u32 burst_tag(u32 number) {
    return number % (1U << BURST_NUMBER_BITS) + 1;
}

DEVICE bool burst_has_come(u64 word, u32 number) {
    return burst_word_of(word).tag == burst_tag(number);
}

DEVICE u32 arrival_tag(const struct reorder *reorder, u32 seqn) {
    return !(seqn & (reorder->mask + 1));
}

DEVICE void arrival_store(const struct reorder *reorder, u32 seqn, struct arrival arrival) {
    struct vec16 pairs[2];
    struct vec16 *slot = &reorder->arrivals[2 * (seqn & reorder->mask)];
    arrival.first_tag = arrival.second_tag = arrival_tag(reorder, seqn);
    arrival.third_tag = arrival.fourth_tag = arrival_tag(reorder, seqn);
    static_assert(sizeof arrival == sizeof pairs, "it takes two stores");
    bytes_copy(pairs, &arrival, sizeof arrival);
    sys_store_pair(slot, pairs[0]);
    sys_store_pair(slot + 1, pairs[1]);
}

DEVICE struct arrival arrival_load(const struct reorder *reorder, u32 seqn) {
    const struct vec16 *slot = &reorder->arrivals[2 * (seqn & reorder->mask)];
    struct vec16 pairs[] = {sys_load_vec16_if(true, slot), sys_load_vec16_if(true, slot + 1)};
    struct arrival arrival;
    bytes_copy(&arrival, pairs, sizeof arrival);
    return arrival;
}

DEVICE bool arrival_has_come(const struct reorder *reorder, u32 seqn, struct arrival arrival) {
    u32 tags = arrival.first_tag + arrival.second_tag + arrival.third_tag + arrival.fourth_tag;
    return tags == 4 * arrival_tag(reorder, seqn);
}

// A burst of one packet may have been posted before its arrival was written.
DEVICE struct arrival arrival_await(const struct reorder *reorder, u32 seqn) {
    for (;;) {
        struct arrival arrival = arrival_load(reorder, seqn);
        if (arrival_has_come(reorder, seqn, arrival))
            return arrival;
    }
}

// A word of `routes` is the slot's lap, the flags, and the owner that is to take the packet.
enum {
    ROUTE_OWNER_BITS = 8,
    ROUTE_FLAG_BITS = 2,
    ROUTE_LAP_SHIFT = 32 - SEQN_BITS,
    NO_OWNER = 0xff
};

enum {
    ROUTE_PARITY = 1 << ROUTE_OWNER_BITS,
    ROUTE_TURN_GOES_ON = ROUTE_PARITY << 1, // the same owners are about to get the next packet
};

static_assert(LEAST_REORDER_SLOTS << ROUTE_LAP_SHIFT >= 1 << (ROUTE_OWNER_BITS + ROUTE_FLAG_BITS) &&
                  (u32)MAX_PROCESSORS < (u32)NO_OWNER,
              "the fields overlap");

DEVICE u32 route_word(const struct reorder *reorder, u32 seqn, u32 flags_and_owner) {
    return ((seqn + reorder->mask + 1) & ~reorder->mask) << ROUTE_LAP_SHIFT | flags_and_owner;
}

// Negative if the packet's route has yet to be written, and positive if it has been overwritten.
DEVICE int route_age(const struct reorder *reorder, u32 seqn, u32 word) {
    return (int)(word - route_word(reorder, seqn, 0)) >> (ROUTE_OWNER_BITS + ROUTE_FLAG_BITS);
}

// What the stages have written beside a result. Each may include those before it.
enum written {
    WROTE_NOTHING,
    WROTE_STATE, // which must reach the host before the packet is sent
    WROTE_FRAME,
    WROTE_RECORD, // the sender must read the slot's `finished`
};

// For most packets this is all that the sender needs. Each half has the tag, so it needs no fence.
struct __attribute__((aligned(16))) result {
    u64 buffer : 62;
    u64 first_tag : 2;
    u32 length : 20;
    u32 beyond_mtu : 8; // see bytes_beyond_mtu
    u32 written : 2;    // an enum written
    u32 second_tag : 2;
    // The packets for which these are equal are counted alike.
    u8 port : 4;
    u8 egress : 4;
    u8 pipeline;
    u8 verdict;
    u8 reason;
};

static_assert(sizeof(struct result) == VEC16_BYTES && MAX_PORTS <= 16, "it is one store");

DEVICE struct result result_of(struct vec16 pair) {
    struct result result;
    bytes_copy(&result, &pair, sizeof result);
    return result;
}

DEVICE struct vec16 result_pair(struct result result) {
    return vec16_copy_of(&result);
}

DEVICE u32 result_tag(const struct reorder *reorder, u32 seqn, u32 parity) {
    return (seqn & (reorder->mask + 1) ? 0 : 2) | parity;
}

DEVICE bool result_has_tag(struct result result, u32 tag) {
    return result.first_tag == tag && result.second_tag == tag;
}

// The packets that share an arena of notes.
DEVICE u32 arena_packets(const struct reorder *reorder) {
    return (reorder->mask + 1) / NOTE_ARENAS;
}

DEVICE u32 arena_of(const struct reorder *reorder, u32 seqn) {
    return seqn % (1U << SEQN_BITS) >> lowest_bit(arena_packets(reorder));
}

DEVICE void packet_take_metadata(struct packet *packet, struct capture_metadata metadata) {
    packet->time_ns = metadata.time_ns;
    packet->steady_ns = metadata.steady_ns;
    packet->wire_length = metadata.wire_length;
    packet->link = metadata.link;
    packet->send_time_ns = metadata.send_time_ns;
}
