// Finds any of very many literals in a run of bytes.
//
// Literals are indexed by windows of their bytes. A probe costs a hash of the window that ends
// there and one word of a Bloom filter; only if all its bits are set are literals compared. A
// literal of 8 bytes or more is indexed by four windows in a row, so only every fourth position is
// probed. A shorter one has a single window of 4, 2 or 1 bytes, and costs a probe at each position.
#pragma once

#include "kernels/abi/program.h"
#include "kernels/search/sieve.h"

enum { LITERAL_STRIDE = 4, NO_RULE = 0xffff };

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
    u32 narrow_widths; // the bitwise OR of the narrow widths in use: 1, 2 and 4
    u32 longest;
    struct table filter;  // of u64
    struct table buckets; // of u32: the index of each bucket's first literal, and then the end
    u32 literals;
};

// A stream's earlier bytes, and the bytes that follow them directly. They meet at the seam.
struct haystack {
    struct text before, after;
    u32 searched; // this many bytes at the end were searched before, so no literal may start there
};

// Counts only literals that end in `after`, of the rules from `from_rule` on.
struct literal_search {
    u32 from_rule;
    u32 rule;       // the first rule with a literal that was found, or NO_RULE
    u32 begin, end; // the range of positions that contains every hit
};

DEVICE struct literal_search literal_search_from(u32 rule) {
    return (struct literal_search){.from_rule = rule, .rule = NO_RULE, .begin = ~0U};
}

DEVICE u8 haystack_byte(struct haystack haystack, u32 at) {
    return at < haystack.before.length ? haystack.before.bytes[at]
                                       : haystack.after.bytes[at - haystack.before.length];
}

DEVICE bool literal_lies_at(const struct program *program, struct literal literal,
                            struct haystack haystack, u32 window_end) {
    const u8 *bytes = PROGRAM_AT(program, u8, literal.bytes);
    u32 start = window_end - literal.window_end;
    u32 end = start + literal.length;
    u32 total = haystack.before.length + haystack.after.length;
    if (window_end < literal.window_end || end <= haystack.before.length || end > total ||
        start >= total - haystack.searched)
        return false;
    ROLLED
    for (u32 i = 0; i < literal.length; i++) {
        u8 byte = haystack_byte(haystack, start + i);
        if ((literal.nocase ? byte_lower(byte) : byte) != bytes[i])
            return false;
    }
    return true;
}

// A bucket's literals are sorted by rule, so the first that matches has the earliest rule.
DEVICE u32 literals_confirm(const struct program *program, const struct literal_set *set,
                            struct haystack haystack, u32 window_end, u32 key, u32 from_rule) {
    const u32 *bucket =
        PROGRAM_AT(program, u32, set->buckets.offset) + literal_slot(key, set->buckets.count);
    const struct literal *literals = PROGRAM_AT(program, struct literal, set->literals);
    for (u32 i = bucket[0], end = bucket[1]; i < end; i++) {
        struct literal literal = literals[i];
        if (literal.key == key && literal.rule >= from_rule &&
            literal_lies_at(program, literal, haystack, window_end))
            return literal.rule;
    }
    return NO_RULE;
}

// A stretch is the positions that are probed together, so that their loads from the Bloom filter
// overlap. Its first word holds the bytes before those positions.
enum { STRETCH_WORDS = 4, STRETCH_BYTES = STRETCH_WORDS * LITERAL_STRIDE };

struct stretch {
    u32 words[1 + STRETCH_WORDS];
};

// Bytes outside the haystack may read as anything, since literal_lies_at checks the bounds.
// `haystack.after` must not be empty.
DEVICE struct stretch stretch_at(struct haystack haystack, u32 at) {
    struct stretch stretch;
    int first = (int)(at - sizeof(u32));
    int before_seam = (int)haystack.before.length - first;
    bytes_load_words(stretch.words, 1 + STRETCH_WORDS, haystack.after.bytes, haystack.after.length,
                     -before_seam);
    if (!haystack.before.length || before_seam <= 0)
        return stretch;
    struct stretch earlier;
    bytes_load_words(earlier.words, 1 + STRETCH_WORDS, haystack.before.bytes,
                     haystack.before.length, first);
    UNROLLED
    for (u32 i = 0; i <= STRETCH_WORDS; i++) {
        u32 bytes = min_u32(before_seam - min_u32(before_seam, i * sizeof(u32)), sizeof(u32));
        u32 mask = (1ULL << 8 * bytes) - 1;
        stretch.words[i] = (earlier.words[i] & mask) | (stretch.words[i] & ~mask);
    }
    return stretch;
}

// Hashes the window that ends `early` bytes before the end of that word of the stretch.
DEVICE struct window_hash stretch_hash(const struct stretch *stretch, u32 word, u32 early,
                                       u32 width) {
    u64 bytes = 0;
    UNROLLED
    for (u32 i = 0; i < STRETCH_WORDS; i++) // an index would move `words` out of registers
        bytes = i == word ? (u64)stretch->words[i + 1] << 32 | stretch->words[i] : bytes;
    return window_hash_of(bytes << 8 * early, width);
}

// Returns a bit for each word of the stretch whose window may belong to a literal. For WIDE_WINDOW
// the next four bits are for WIDEST_WINDOW, which uses the same words of the Bloom filter.
DEVICE u32 stretch_probe(const struct stretch *stretch, const u64 *filter, u32 filter_words,
                         u32 early, u32 width) {
    u64 found[STRETCH_WORDS];
    UNROLLED
    for (u32 word = 0; word < STRETCH_WORDS; word++)
        found[word] =
            filter[literal_slot(stretch_hash(stretch, word, early, width).word, filter_words)];
    if (!(found[0] | found[1] | found[2] | found[3])) // also makes the four loads overlap
        return 0;
    u32 hits = 0;
    UNROLLED
    for (u32 word = 0; word < STRETCH_WORDS; word++) {
        hits += literal_filter_has(found[word], stretch_hash(stretch, word, early, width).key)
                << word;
        if (width == WIDE_WINDOW)
            hits +=
                literal_filter_has(found[word], stretch_hash(stretch, word, 0, WIDEST_WINDOW).key)
                << (STRETCH_WORDS + word);
    }
    return hits;
}

// Probes the windows that end between `begin`, a multiple of STRETCH_BYTES, and `end`.
DEVICE_CALL struct literal_search literals_scan(const struct program *program,
                                                const struct literal_set *set,
                                                struct haystack haystack, u32 begin, u32 end,
                                                struct literal_search search) {
    const u64 *filter = PROGRAM_AT(program, u64, set->filter.offset);
    u32 words = set->filter.count;
    u32 narrow_widths = set->narrow_widths;
    struct sieve sieve = {.end = begin};
    bool sifts = !narrow_widths && !haystack.before.length;

    for (u32 at = begin; at < end; at += STRETCH_BYTES) {
        if (sifts && !sieve_passes(&sieve, filter, words, haystack.after, at, STRETCH_BYTES))
            continue;
        struct stretch stretch = stretch_at(haystack, at);
        // Four bits for each kind of window: wide, widest, then each narrow width at each byte.
        u64 hits = stretch_probe(&stretch, filter, words, 0, WIDE_WINDOW);
        for (u32 widths = narrow_widths; widths; widths &= widths - 1) {
            ROLLED
            for (u32 early = 0, shift = lowest_bit(widths); early < LITERAL_STRIDE; early++)
                hits |= (u64)stretch_probe(&stretch, filter, words, early, 1U << shift)
                        << STRETCH_WORDS * ((shift + 1) * LITERAL_STRIDE + early);
        }
        for (; hits; hits &= hits - 1) {
            u32 word = lowest_bit(hits) % STRETCH_WORDS;
            u32 kind = lowest_bit(hits) / STRETCH_WORDS;
            bool wide = kind < LITERAL_STRIDE;
            u32 early = wide ? 0 : kind % LITERAL_STRIDE;
            u32 width =
                wide ? (kind ? WIDEST_WINDOW : WIDE_WINDOW) : 1U << (kind / LITERAL_STRIDE - 1);
            u32 rule =
                literals_confirm(program, set, haystack, at + (word + 1) * LITERAL_STRIDE - early,
                                 stretch_hash(&stretch, word, early, width).key, search.from_rule);
            if (rule == NO_RULE)
                continue;
            search.rule = min_u32(search.rule, rule);
            search.begin = min_u32(search.begin, at);
            search.end = max_u32(search.end, at + 1);
        }
    }
    return search;
}
