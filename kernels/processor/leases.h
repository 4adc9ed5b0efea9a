// Chooses the owner of a packet that has reached the ordered section.
//
// A connection's packets stay in order as long as all those in flight have one owner. So a
// connection leases its owner up to some sequence number, and is free again once that has been
// retired. Readers may come to a connection's packets in any order: whichever is first chooses.
#pragma once

#include "kernels/batch/slots.h"
#include "kernels/flow/task.h"

enum { LEASE_PACKETS = 256, LEASE_TAG_BITS = 9 };

struct lease {
    u32 end : 16; // in LEASE_PACKETS
    u32 owner : 7;
    u32 tag : LEASE_TAG_BITS; // of the connection; never 0, which is for an unused lease
};

// A word of `reorder.leases`. Connections that it cannot tell apart share an owner, which is safe.
struct __attribute__((aligned(8))) lease_pair {
    struct lease ways[2];
};

static_assert(MAX_PROCESSORS <= 1 << 7 && LEASE_PACKETS << 16 <= 1 << SEQN_BITS, "they must fit");

// All are in LEASE_PACKETS, and the last three count from the first.
struct lease_window {
    u32 retired;
    u32 least_end; // that covers the packet
    u32 most_end;  // that any packet in flight can have asked for
    u32 most_live; // an end that has wrapped round, and that another reader may take to be in force
};

DEVICE struct lease_window lease_window_of(u32 seqn, u32 retired, u32 slots) {
    u32 least_end = (u16)(seqn / LEASE_PACKETS - retired / LEASE_PACKETS) + 1;
    u32 span = slots / LEASE_PACKETS + 1;
    return (struct lease_window){.retired = retired / LEASE_PACKETS,
                                 .least_end = least_end,
                                 .most_end = least_end + span,
                                 .most_live = least_end + 2 * span};
}

DEVICE bool lease_is_live(struct lease lease, struct lease_window window) {
    return lease.tag && (u16)(lease.end - window.retired - 1) < window.most_live;
}

// Makes a live lease cover the packet, with an end that all readers agree is in force.
DEVICE struct lease lease_extended(struct lease lease, struct lease_window window) {
    u32 end = (u16)(lease.end - window.retired);
    lease.end = window.retired + min_u32(max_u32(end, window.least_end), window.most_end);
    return lease;
}

// Leases the owner that is `wanted`, unless the connection is bound to another. Returns the owner.
DEVICE u32 lease_pair_take(struct lease_pair *pair, struct lease wanted,
                           struct lease_window window) {
    struct lease first = pair->ways[0], second = pair->ways[1];
    bool first_is_live = lease_is_live(first, window);
    bool second_is_live = lease_is_live(second, window);
    bool has_first = first.tag == wanted.tag, has_second = second.tag == wanted.tag;
    if (!has_first & !has_second & first_is_live & second_is_live) {
        // Neither may end before the packet, or the connection's next would take its place.
        *pair =
            (struct lease_pair){{lease_extended(first, window), lease_extended(second, window)}};
        return first.owner;
    }
    bool takes_second = has_second | (!has_first & first_is_live);
    struct lease lease = takes_second ? second : first;
    lease =
        (takes_second ? second_is_live : first_is_live) ? lease_extended(lease, window) : wanted;
    *pair = (struct lease_pair){{takes_second ? first : lease, takes_second ? lease : second}};
    return lease.owner;
}

// A packet's word of the table, and the sender's progress, as they were a moment ago.
struct lease_lookup {
    u64 *stored; // NULL if the packet needs no lease
    u64 word, progress;
};

// It only starts the loads. The task may be NULL.
DEVICE struct lease_lookup lease_look_up(const struct reorder *reorder,
                                         const struct flow_task *task, struct burst_word run) {
    bool is_wanted = run.owners && task && task->has_key;
    u64 *stored =
        is_wanted ? &reorder->leases[(u32)(task->id >> 1) & (lease_words(reorder->mask + 1) - 1)]
                  : NULL;
    return (struct lease_lookup){.stored = stored,
                                 .word = sys_load_u64_if(is_wanted, stored),
                                 .progress =
                                     sys_load_u64_if(is_wanted, &reorder->indices->progress)};
}

DEVICE u32 lease_take(const struct reorder *reorder, const struct flow_task *task,
                      struct lease_lookup lookup, u32 owner) {
    struct lease_window window =
        lease_window_of(task->seqn, (u32)lookup.progress, reorder->mask + 1);
    struct lease wanted = {.end = (u16)(window.retired + window.least_end),
                           .owner = owner,
                           .tag = max_u32(task->id >> (64 - LEASE_TAG_BITS), 1)};
    ROLLED
    for (u64 word = lookup.word, taken;; word = dev_load_u64(lookup.stored)) {
        struct lease_pair pair;
        bytes_copy(&pair, &word, sizeof pair);
        owner = lease_pair_take(&pair, wanted, window);
        bytes_copy(&taken, &pair, sizeof taken);
        if (taken == word || dev_cas_u64(lookup.stored, word, taken))
            return owner;
    }
}

// Both directions of a connection have the same owner. Packets without a flow need no order.
DEVICE u32 owner_of(const struct reorder *reorder, const struct flow_task *task,
                    struct burst_word run, struct lease_lookup lookup) {
    u32 hash = task->has_key ? (u32)(task->id >> 16) : task->seqn / BURST_PACKETS * 0x9e3779b1U;
    u32 among = run.owners ? run.owners : reorder->owners;
    u32 owner = run.first_owner + (u32)((u64)hash * among >> 32);
    owner -= owner < reorder->owners ? 0 : reorder->owners;
    return reorder->processors - 1 -
           (lookup.stored ? lease_take(reorder, task, lookup, owner) : owner);
}
