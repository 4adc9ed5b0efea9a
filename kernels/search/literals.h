// Finds any of very many literals in a run of bytes.
//
// A literal is indexed by a window of up to eight of its bytes, chosen to be rare. A probe costs a
// hash of the bytes that end there and one word of a Bloom filter; only if all of a window's bits
// are set are literals compared. If every literal has four rare windows in a row, it is indexed by
// all four, and only every fourth position is probed. Before that, sieve.h rules out most
// positions.
#pragma once

#include "kernels/abi/program.h"
#include "kernels/search/sieve.h"

enum { LONG_STRIDE = 4, NO_RULE = 0xffff, MOST_MASKED_RULES = 30 };

// A literal has one of these for each window that indexes it.
struct literal {
    u32 key; // the window's hash
    u32 bytes;
    u16 length;
    u16 window_end; // the offset of the window's end within the literal
    u16 rule;
    u16 nocase;
};

struct literal_set {
    // For literals of four bytes or more, of two or three, and of one. Each costs its own probes.
    struct window_class classes[3];
    u32 class_count;
    u32 longest;
    u32 stride;            // the longest among the classes
    u32 most_after_window; // bytes that a literal has after a window of its own
    u32 masked_rules;      // the rules before this one are reported in a mask
    struct table filter;   // of u64
    struct table suffixes; // of u32; see struct suffix_filter
    struct table buckets;  // of u32: the index of each bucket's first literal, and then the end
    u32 literals;
};

struct bloom_filter {
    const u64 *words;
    u32 count;
};

// A stream's earlier bytes, and the bytes that follow them directly. They meet at the seam.
struct haystack {
    struct text before, after;
    u32 searched; // this many bytes at the end were searched before, so no literal may start there
};

// Counts only literals that end in `after`, of the rules from `from_rule` on.
struct literal_search {
    u32 from_rule;
    u32 mask;       // a bit for each of the set's masked rules that was found
    u32 rule;       // the first of the other rules that was found, or NO_RULE
    u32 begin, end; // the range of positions that contains those other rules' hits
    // A literal agrees with the haystack as far as that goes, but starts before it, or ends after
    // it.
    bool starts_before, ends_after;
};

DEVICE struct literal_search literal_search_from(u32 rule) {
    return (struct literal_search){.from_rule = rule, .rule = NO_RULE, .begin = ~0U};
}

// The first rule with a literal that was found, or NO_RULE.
DEVICE u32 literal_search_first(struct literal_search search) {
    u32 mask = search.mask & ~0U << min_u32(search.from_rule, MOST_MASKED_RULES);
    return mask ? lowest_bit(mask) : search.rule;
}

DEVICE u32 haystack_length(struct haystack haystack) {
    return haystack.before.length + haystack.after.length;
}

DEVICE u8 haystack_byte(struct haystack haystack, u32 at) {
    return at < haystack.before.length ? haystack.before.bytes[at]
                                       : haystack.after.bytes[at - haystack.before.length];
}

// Compares the bytes of the literal that lie within the haystack. `start` may be negative.
DEVICE bool literal_agrees(const struct program *program, struct literal literal,
                           struct haystack haystack, int start) {
    const u8 *bytes = PROGRAM_AT(program, u8, literal.bytes);
    u32 end = min_u32(literal.length, haystack_length(haystack) - start);
    ROLLED
    for (u32 i = start < 0 ? -start : 0; i < end; i++) {
        u8 byte = haystack_byte(haystack, start + i);
        if ((literal.nocase ? byte_lower(byte) : byte) != bytes[i])
            return false;
    }
    return true;
}

// A bucket's literals are sorted by rule.
DEVICE void literals_confirm(const struct program *program, const struct literal_set *set,
                             struct haystack haystack, u32 window_end, u32 key,
                             struct literal_search *search) {
    const u32 *bucket =
        PROGRAM_AT(program, u32, set->buckets.offset) + literal_slot(key, set->buckets.count);
    const struct literal *literals = PROGRAM_AT(program, struct literal, set->literals);
    u32 total = haystack_length(haystack);
    bool found = false; // an unmasked rule
    for (u32 i = bucket[0], last = bucket[1]; i < last; i++) {
        struct literal literal = literals[i];
        int start = (int)(window_end - literal.window_end);
        u32 end = start + literal.length;
        if (literal.key != key || literal.rule < search->from_rule ||
            end <= haystack.before.length || start >= (int)(total - haystack.searched))
            continue;
        bool whole = start >= 0 && end <= total;
        u32 bit = literal.rule < set->masked_rules ? 1U << literal.rule : 0;
        bool is_news =
            whole ? !found && !(search->mask & bit)
                  : (start < 0 && !search->starts_before) || (end > total && !search->ends_after);
        if (!is_news || !literal_agrees(program, literal, haystack, start))
            continue;
        search->starts_before |= start < 0;
        search->ends_after |= end > total;
        search->mask |= whole ? bit : 0;
        if (whole && !bit) {
            found = true;
            search->rule = min_u32(search->rule, literal.rule);
            search->begin = min_u32(search->begin, window_end - 1);
            search->end = max_u32(search->end, window_end);
        }
    }
}

// The eight bytes before `end`, the first of them lowest. Those outside the haystack may read as
// anything, since literals_confirm checks the bounds. `haystack.after` must not be empty.
DEVICE u64 haystack_window(struct haystack haystack, u32 end) {
    u32 after[2] = {0}, before[2] = {0};
    int first = (int)end - WIDEST_WINDOW;
    int before_seam = haystack.before.length ? (int)haystack.before.length - first : 0;
    if (before_seam < WIDEST_WINDOW)
        bytes_load_words(after, 2, haystack.after.bytes, haystack.after.length,
                         first - (int)haystack.before.length);
    if (before_seam > 0)
        bytes_load_words(before, 2, haystack.before.bytes, haystack.before.length, first);
    u64 mask =
        before_seam > 0 ? ~0ULL >> 8 * (WIDEST_WINDOW - min_u32(before_seam, WIDEST_WINDOW)) : 0;
    return (((u64)before[1] << 32 | before[0]) & mask) | (((u64)after[1] << 32 | after[0]) & ~mask);
}

DEVICE struct bloom_filter bloom_filter_of(const struct program *program,
                                           const struct literal_set *set) {
    return (struct bloom_filter){PROGRAM_AT(program, u64, set->filter.offset), set->filter.count};
}

DEVICE u64 bloom_word(struct bloom_filter filter, u32 suffix) {
    return word_load_once(&filter.words[literal_slot(suffix, filter.count)]);
}

// Returns a bit for each width whose window may belong to a literal.
DEVICE u32 window_hits(const struct window_class *windows, u32 suffix, u32 early, u64 found) {
    u32 hits = 0;
    UNROLLED
    for (u32 width = 0; width < WINDOW_WIDTHS; width++)
        hits |= literal_filter_has(found, window_key(suffix, early, windows->early_masks[width]))
                << width;
    return hits & windows->used;
}

// Probes the windows that end with the byte of `bytes` for each bit of `positions`, and returns
// those that pass the Bloom filter. It loads several words before it waits for the first: without
// the test of them all, ptxas would save registers by taking one after the other.
DEVICE u64 positions_probe(struct bloom_filter filter, const struct window_class *windows,
                           const u8 *bytes, u64 positions) {
    enum { LOADS = WARP_LANES > 1 ? 4 : 1 };
    u64 passed = 0;
    while (positions) {
        u64 found[LOADS];
        u32 places[LOADS], earlies[LOADS], suffixes[LOADS];
        u32 place = 0;
        u64 any = 0;
        UNROLLED
        for (u32 load = 0; load < LOADS; load++) { // with none left, it repeats the last
            places[load] = place = positions ? lowest_bit(positions) : place;
            positions &= positions - 1;
            u64 window = bytes_load_before(bytes + place + 1);
            earlies[load] = window_fold_case((u32)window);
            suffixes[load] =
                window_suffix_hash(window_fold_case(window >> 32), windows->suffix_bytes);
            any |= found[load] = bloom_word(filter, suffixes[load]);
        }
        if (!any)
            continue;
        UNROLLED
        for (u32 load = 0; load < LOADS; load++)
            if (window_hits(windows, suffixes[load], earlies[load], found[load]))
                passed |= 1ULL << places[load];
    }
    return passed;
}

// The same for so many positions from `at` on, around a seam. Their bytes are first copied
// together.
DEVICE u64 seam_probe(struct bloom_filter filter, const struct window_class *windows,
                      struct haystack haystack, u32 at, u32 count, u64 positions) {
    enum { LEAD_WORDS = 2 };
    u64 copy[LEAD_WORDS + (SIEVE_BYTES + 7) / 8];
    ROLLED
    for (u32 i = 0; 8 * i < count + 8; i++)
        copy[LEAD_WORDS - 1 + i] = haystack_window(haystack, at + 8 * i);
    return positions_probe(filter, windows, (const u8 *)(copy + LEAD_WORDS), positions);
}

// Whether no window lies across the seam between two texts of at least eight bytes. It is all that
// most seams need, and takes one trip to memory.
DEVICE bool seam_has_no_window(const struct program *program, const struct literal_set *set,
                               struct text before, struct text after) {
    enum { POSITIONS = WIDEST_WINDOW - 1 };
    if (set->class_count != 1 || set->stride != 1 ||
        min_u32(before.length, after.length) < WIDEST_WINDOW)
        return false;
    struct bloom_filter filter = bloom_filter_of(program, set);
    struct window_class windows = set->classes[0];
    u32 words[4], suffixes[POSITIONS], earlies[POSITIONS];
    u64 found[POSITIONS], any = 0;
    bytes_load_words(words, 2, before.bytes, before.length, (int)before.length - WIDEST_WINDOW);
    bytes_load_words(words + 2, 2, after.bytes, after.length, 0);
    UNROLLED
    for (u32 i = 0; i < POSITIONS; i++) {
        const u32 *three = words + (i + 1) / 4;
        u32 shift = (i + 1) % 4 * 8;
        earlies[i] = window_fold_case(((u64)three[1] << 32 | three[0]) >> shift);
        u32 late = window_fold_case(((u64)three[2] << 32 | three[1]) >> shift);
        suffixes[i] = window_suffix_hash(late, windows.suffix_bytes);
        any |= found[i] = bloom_word(filter, suffixes[i]);
    }
    if (!any) // see positions_probe
        return true;
    u32 hits = 0;
    UNROLLED
    for (u32 i = 0; i < POSITIONS; i++)
        hits |= window_hits(&windows, suffixes[i], earlies[i], found[i]);
    return !hits;
}

// For a position that has passed the Bloom filter.
DEVICE_CALL struct literal_search position_confirm(const struct program *program,
                                                   const struct literal_set *set,
                                                   const struct window_class *windows,
                                                   struct haystack haystack, u32 end,
                                                   struct literal_search search) {
    u64 window = haystack_window(haystack, end);
    u32 early = window_fold_case((u32)window);
    u32 suffix = window_suffix_hash(window_fold_case(window >> 32), windows->suffix_bytes);
    u64 found = bloom_word(bloom_filter_of(program, set), suffix);
    for (u32 hits = window_hits(windows, suffix, early, found); hits; hits &= hits - 1)
        literals_confirm(program, set, haystack, end,
                         window_key(suffix, early, windows->early_masks[lowest_bit(hits)]),
                         &search);
    return search;
}

// Probes the windows that end after `begin`, and up to `end`. Unless the haystack has earlier
// bytes, the probes read from `bytes`: the byte at `begin` of a packet's payload, or of a copy,
// with twelve readable bytes before it, or eight if it is aligned.
DEVICE struct literal_search literals_sift(const struct program *program,
                                           const struct literal_set *set,
                                           struct suffix_filter suffixes, struct haystack haystack,
                                           const u8 *bytes, u32 begin, u32 end,
                                           struct literal_search search) {
    struct bloom_filter filter = bloom_filter_of(program, set);
#if WARP_LANES == 1
    suffixes =
        (struct suffix_filter){PROGRAM_AT(program, u32, set->suffixes.offset), set->suffixes.count};
#endif
    ROLLED
    for (u32 i = 0; i < set->class_count; i++) {
        struct window_class windows = set->classes[i];
        ROLLED
        for (u32 at = begin; at < end; at += SIEVE_BYTES) {
            u32 count = min_u32(end - at, SIEVE_BYTES);
            u64 positions =
                (windows.stride == 1 ? ~0ULL : 0x8888888888888888) & ~0ULL >> (64 - count);
            if (haystack.before.length) {
                positions = seam_probe(filter, &windows, haystack, at, count, positions);
            } else {
                struct text piece = text_of(bytes + (at - begin), count);
                if (suffixes.words && windows.suffix_bytes == SUFFIX_BYTES)
                    positions &= sieve_probe(suffixes, windows.stride, piece);
                positions = positions_probe(filter, &windows, piece.bytes, positions);
            }
            for (; positions; positions &= positions - 1)
                search = position_confirm(program, set, &set->classes[i], haystack,
                                          at + lowest_bit(positions) + 1, search);
        }
    }
    return search;
}

// The same, out of line, for a thread that has no suffix filter.
DEVICE_CALL struct literal_search literals_scan(const struct program *program,
                                                const struct literal_set *set,
                                                struct haystack haystack, u32 begin, u32 end,
                                                struct literal_search search) {
    const u8 *bytes = haystack.after.bytes + min_u32(begin, haystack.after.length);
    return literals_sift(program, set, (struct suffix_filter){0}, haystack, bytes, begin,
                         min_u32(end, haystack_length(haystack)), search);
}
