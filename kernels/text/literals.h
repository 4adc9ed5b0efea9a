// Finds any of very many literals in a run of bytes.
//
// Each literal is filed under one of its windows of 8 bytes, or of 4, 2 or 1 if it is shorter. A
// position costs a hash of the window that ends there and one word of a Bloom filter; only if both
// its bits are set are literals compared.
#pragma once

#include "kernels/program.h"
#include "kernels/text/text.h"

enum { LITERAL_WINDOW_BYTES = 8, NO_RULE = 0xffff };

struct literal {
    u32 hash; // of its window
    u32 bytes;
    u16 length;
    u16 window_end; // within it
    u16 rule;
    u16 nocase;
};

struct literal_set {
    u32 widths; // the sum of those in use
    u32 longest;
    struct table filter;  // a power of two of u32
    struct table buckets; // a power of two of u32, and one more: each one's first literal
    u32 literals;
};

// What a stream had sent before, and the bytes that follow it directly.
struct haystack {
    struct text before, after;
};

// Counts only literals that end in `after`, of the rules from `from_rule` on.
struct literal_search {
    u32 from_rule;
    u32 rule;       // the first that has one, or NO_RULE
    u32 begin, end; // the positions at which any were found
};

DEVICE struct literal_search literal_search_from(u32 rule) {
    struct literal_search search = {rule, NO_RULE, ~0U, 0};
    return search;
}

DEVICE u8 haystack_byte(struct haystack haystack, u32 at) {
    return at < haystack.before.length ? haystack.before.bytes[at]
                                       : haystack.after.bytes[at - haystack.before.length];
}

// The bit that tells a letter's case is set in every byte, so one hash serves `nocase` too.
DEVICE u64 literal_window_after(u64 window, u8 byte) {
    return window >> 8 | (u64)(byte | 0x20) << 56;
}

DEVICE u64 literal_window_hash(u64 window, u32 width) {
    u64 value = window >> (64 - 8 * width);
    return (value ^ value >> 29) * 0x9e3779b97f4a7c15;
}

DEVICE u32 literal_slot(u64 hash, u32 slots) {
    return (hash >> 32) * slots >> 32;
}

DEVICE u32 literal_filter_bits(u64 hash) {
    return 1U << (hash >> 32) % 32 | 1U << (hash >> 37) % 32;
}

DEVICE bool literal_lies_at(const struct program *program, struct literal literal,
                            struct haystack haystack, u32 window_end) {
    const u8 *bytes = PROGRAM_AT(program, u8, literal.bytes);
    u32 start = window_end - literal.window_end;
    u32 end = start + literal.length;
    if (window_end < literal.window_end || end <= haystack.before.length ||
        end > haystack.before.length + haystack.after.length)
        return false;
    for (u32 i = 0; i < literal.length; i++) {
        u8 byte = haystack_byte(haystack, start + i);
        if ((literal.nocase ? byte_lower(byte) : byte) != bytes[i])
            return false;
    }
    return true;
}

// A bucket's literals are in the order of their rules, so the first that is there will do.
DEVICE_CALL u32 literals_confirm(const struct program *program, const struct literal_set *set,
                                 struct haystack haystack, u32 at, u64 hash, u32 from_rule) {
    const u32 *bucket =
        PROGRAM_AT(program, u32, set->buckets.offset) + literal_slot(hash, set->buckets.count);
    const struct literal *literals = PROGRAM_AT(program, struct literal, set->literals);
    for (u32 i = bucket[0], end = bucket[1]; i < end; i++) {
        struct literal literal = literals[i];
        if (literal.hash == hash >> 32 && literal.rule >= from_rule &&
            literal_lies_at(program, literal, haystack, at + 1))
            return literal.rule;
    }
    return NO_RULE;
}

// Eight positions at a time, so that their words of the filter are on their way together.
DEVICE void literals_scan_width(const struct program *program, const struct literal_set *set,
                                u32 width, struct haystack haystack, u32 begin, u32 end,
                                struct literal_search *search) {
    enum { GROUP = 8 };
    const u32 *filter = PROGRAM_AT(program, u32, set->filter.offset);
    u32 words = set->filter.count;
    u64 window = 0;
    for (u32 at = begin - min_u32(begin, width - 1); at < begin; at++)
        window = literal_window_after(window, haystack_byte(haystack, at));
    for (u32 first = begin; first < end; first += GROUP) {
        u64 before = window;
        u32 hits = 0;
        UNROLLED for (u32 i = 0; i < GROUP; i++) {
            window =
                literal_window_after(window, haystack_byte(haystack, min_u32(first + i, end - 1)));
            u64 hash = literal_window_hash(window, width);
            hits |= (u32) !(~filter[literal_slot(hash, words)] & literal_filter_bits(hash)) << i;
        }
        for (; hits && first + lowest_bit(hits) < end; hits &= hits - 1) {
            u32 i = lowest_bit(hits);
            u64 there = window << 8 * (GROUP - 1 - i) | before >> 8 >> 8 * i;
            u32 rule = literals_confirm(program, set, haystack, first + i,
                                        literal_window_hash(there, width), search->from_rule);
            if (rule == NO_RULE)
                continue;
            search->rule = min_u32(search->rule, rule);
            search->begin = min_u32(search->begin, first + i);
            search->end = max_u32(search->end, first + i + 1);
        }
    }
}

// Looks at the windows whose last byte lies in [begin, end).
DEVICE void literals_scan(const struct program *program, const struct literal_set *set,
                          struct haystack haystack, u32 begin, u32 end,
                          struct literal_search *search) {
    for (u32 widths = set->widths; widths && begin < end; widths &= widths - 1)
        literals_scan_width(program, set, 1U << lowest_bit(widths), haystack, begin, end, search);
}
