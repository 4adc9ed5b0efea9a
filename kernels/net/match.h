// A `match`: conditions that must all hold, each a sorted set of ranges. The XDP program runs this
// same code, so it steers exactly the packets that a pipeline takes.
#pragma once

#include "kernels/abi/program.h"
#include "kernels/net/parse.h"

#ifndef __bpf__
#include "kernels/net/address_sets.h"
#endif

enum match_key {
    MATCH_PROTOCOL,
    MATCH_SRC,
    MATCH_DST,
    MATCH_SRC_PORT,
    MATCH_DST_PORT,
    MATCH_VLAN,
    MATCH_ETHERTYPE,
    MATCH_TCP_FLAGS,
    MATCH_FRAGMENT,
    MATCH_ICMP_TYPE,
    MATCH_KEY_COUNT,
};

enum { VLAN_NONE = 4096 };

// Wide enough for an IPv6 address. Ranges in a set are sorted and do not overlap.
struct range {
    u64 first_high, first_low;
    u64 last_high, last_low;
};

// Followed by its ranges.
struct range_set {
    u64 count;
    // A long set of 32-bit values has a guide: an index that saves most of the search's dependent
    // loads. For each value of the top bits, and one more, it holds the last range that starts at
    // or before that value, or 0.
    u32 guide, guide_shift;
};

struct condition {
    u64 key;
    u64 set;      // offset of a range_set
    u64 ipv6_set; // for addresses and ICMP types, where `set` holds the IPv4 ones
    u64 sets;     // for addresses, a bit for each of the program's sets that matches too
};

// Followed by its conditions. Offset 0 stands for a match that takes everything.
struct match {
    u64 count;
    u64 has_inner; // it takes only packets in a tunnel; see packet_matches
    u64 inner;     // offset of the match for the innermost packet
};

DEVICE bool wide_at_most(u64 high, u64 low, u64 bound_high, u64 bound_low) {
    return high < bound_high || (high == bound_high && low <= bound_low);
}

DEVICE_CALL int range_set_contains(tables_ref tables, u32 set, u64 high, u64 low) {
    u32 count = TABLE_FIELD(tables, set, struct range_set, count);
    u32 range = set + sizeof(struct range_set);
    if (count == 0)
        return false;
#ifndef __bpf__ // the XDP program does without the guide, to spare the verifier
    const struct range_set *header = PROGRAM_AT(tables, struct range_set, set);
    if (header->guide) {
        const u32 *guide = PROGRAM_AT(tables, u32, header->guide) + (low >> header->guide_shift);
        range += guide[0] * sizeof(struct range);
        count = guide[1] - guide[0] + 1;
    }
#endif
    BOUNDED for (u32 step = 0; step < 32; step++) {
        count = untracked(count);
        if (count <= 1)
            break;
        u32 middle = range + count / 2 * (u32)sizeof(struct range);
        if (wide_at_most(TABLE_FIELD(tables, middle, struct range, first_high),
                         TABLE_FIELD(tables, middle, struct range, first_low), high, low))
            range = middle;
        count -= count / 2;
    }
    return wide_at_most(TABLE_FIELD(tables, range, struct range, first_high),
                        TABLE_FIELD(tables, range, struct range, first_low), high, low) &&
           wide_at_most(high, low, TABLE_FIELD(tables, range, struct range, last_high),
                        TABLE_FIELD(tables, range, struct range, last_low));
}

DEVICE u32 address_offset_for(u32 key, const struct headers *headers) {
    return key == MATCH_SRC ? src_address_offset(headers) : dst_address_offset(headers);
}

#ifdef __bpf__ // a port whose pipelines match on a set takes everything
#define condition_sets_hold(tables, condition, headers, high, low) false
#else
DEVICE bool condition_sets_hold(tables_ref tables, u32 condition, const struct headers *headers,
                                u64 high, u64 low) {
    u32 sets = TABLE_FIELD(tables, condition, struct condition, sets);
    return sets && sets_have_address(tables, sets, headers->ip_version == 6, high, low);
}
#endif

DEVICE bool condition_holds(tables_ref tables, u32 condition, frame_ref frame,
                            const struct headers *headers) {
    u32 key = TABLE_FIELD(tables, condition, struct condition, key);
    u32 set = TABLE_FIELD(tables, condition, struct condition, set);
    u32 flags = headers->flags;
    u64 high = 0;
    u64 low = 0;
    bool present = true;
    switch (key) {
    case MATCH_PROTOCOL:
        if (flags & HAS_AH && range_set_contains(tables, set, 0, PROTOCOL_AH))
            return true;
        present = flags & HAS_PROTOCOL;
        low = headers->protocol;
        break;
    case MATCH_SRC:
    case MATCH_DST: {
        if (!(flags & HAS_ADDRESSES))
            return false;
        u32 offset = address_offset_for(key, headers);
        if (headers->ip_version == 4) {
            low = frame_u32(frame, offset);
        } else {
            set = TABLE_FIELD(tables, condition, struct condition, ipv6_set);
            high = frame_u64(frame, offset);
            low = frame_u64(frame, offset + 8);
        }
        if (condition_sets_hold(tables, condition, headers, high, low))
            return true;
        break;
    }
    case MATCH_SRC_PORT:
    case MATCH_DST_PORT:
        present = flags & HAS_PORTS;
        low = key == MATCH_SRC_PORT ? headers->src_port : headers->dst_port;
        break;
    case MATCH_VLAN: // a receiver takes a frame with only a priority tag as untagged
        if (headers->tags && !headers->vlan && range_set_contains(tables, set, 0, VLAN_NONE))
            return true;
        low = headers->tags ? headers->vlan : (u32)VLAN_NONE;
        break;
    case MATCH_ETHERTYPE:
        present = flags & HAS_ETHERTYPE;
        low = headers->ethertype;
        break;
    case MATCH_TCP_FLAGS:
        present = flags & HAS_TCP_FLAGS;
        low = headers->tcp_flags;
        break;
    case MATCH_ICMP_TYPE:
        if (!(flags & HAS_L4_HEADER) || !headers_are_icmp(headers))
            return false;
        if (headers->ip_version == 6)
            set = TABLE_FIELD(tables, condition, struct condition, ipv6_set);
        low = frame_u8(frame, headers->l4);
        break;
    default:
        present = flags & HAS_ADDRESSES;
        low = (flags & IS_FRAGMENT) != 0;
    }
    return present && range_set_contains(tables, set, high, low);
}

// For one layer of headers, and so without `inner`.
DEVICE bool match_holds(tables_ref tables, u32 match, frame_ref frame,
                        const struct headers *headers) {
    if (!match)
        return true;
    u32 count = TABLE_FIELD(tables, match, struct match, count);
    BOUNDED for (u32 i = 0; i < MATCH_KEY_COUNT; i++) {
        if (i == untracked(count))
            break;
        u32 condition = match + sizeof(struct match) + i * sizeof(struct condition);
        if (!condition_holds(tables, condition, frame, headers))
            return false;
    }
    return true;
}

// RFC 1858: a first fragment may end before the TCP flags, and the next may supply or replace them.
DEVICE bool fragment_hides_tcp_flags(const struct headers *headers) {
    bool ends_early =
        headers->flags & IS_FIRST_FRAGMENT && headers->end < headers->l4 + (u32)TCP_BYTES;
    return headers->protocol == PROTOCOL_TCP && (ends_early || headers->flags & STARTS_AT_BYTE_8);
}

// For such a fragment: whether the match tests TCP flags, and its other conditions may hold.
DEVICE bool match_hangs_on_tcp_flags(tables_ref tables, u32 match, frame_ref frame,
                                     const struct headers *headers) {
    u32 count = match ? TABLE_FIELD(tables, match, struct match, count) : 0;
    bool asks = false;
    for (u32 i = 0; i < count; i++) {
        u32 condition = match + sizeof(struct match) + i * sizeof(struct condition);
        u32 key = TABLE_FIELD(tables, condition, struct condition, key);
        bool unseen_port =
            (key == MATCH_SRC_PORT || key == MATCH_DST_PORT) && !(headers->flags & HAS_PORTS);
        if (key == MATCH_TCP_FLAGS)
            asks = true;
        else if (!unseen_port && !condition_holds(tables, condition, frame, headers))
            return false;
    }
    return asks;
}
