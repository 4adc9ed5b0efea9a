// content_filter runs on one thread, in the ordered section. Before that, the lanes of a reader
// search the payloads together. They record which of the masked rules were found, and for all other
// rules only where to search again.
#pragma once

#include "kernels/batch/batch.h"
#include "kernels/stages/content_filter.h"

DEVICE const struct literal_set *content_literals(const struct program *program,
                                                  const struct pipeline *pipeline, u32 stage) {
    const struct stage *stages = PROGRAM_AT(program, struct stage, pipeline->stages.offset);
    return &content_tables_of(program, stages + stage)->literals;
}

// `bytes` is as for literals_sift.
DEVICE void content_search_piece(const struct program *program, struct suffix_filter suffixes,
                                 const struct packet *packet, const u8 *bytes, u32 begin, u32 end,
                                 struct flow_task *task) {
    const struct pipeline *pipeline = &program->pipelines[packet->pipeline];
    struct haystack haystack = {.after = packet_payload(packet)};
    struct literal_search search = literal_search_from(0);
    for (u32 bits = pipeline->content_filters; bits; bits &= bits - 1)
        search =
            literals_sift(program, content_literals(program, pipeline, lowest_bit(bits)), suffixes,
                          haystack, bytes, begin, min_u32(end, haystack.after.length), search);
    u32 found = search.mask | (search.starts_before ? FOUND_STARTS_BEFORE : 0) |
                (search.ends_after ? FOUND_ENDS_AFTER : 0);
    if (found)
        block_atomic_or(&task->found_rules, found);
    if (search.end) {
        u32 part = content_part_bytes(haystack.after);
        block_atomic_or(&task->found_parts,
                        (2U << (search.end - 1) / part) - (1U << search.begin / part));
    }
}

DEVICE u32 content_bytes_to_search(const struct program *program, struct burst burst, u32 i) {
    const struct packet *packet = &burst.packets[i];
    bool wanted = burst.tasks[i].waits && program->pipelines[packet->pipeline].content_filters;
    return wanted ? packet_payload(packet).length : 0;
}

#if WARP_LANES > 1

// Shared memory that follows a burst's tasks. Each lane has room for a piece of a payload, with the
// start of the piece's first window. The frames themselves would not stay in L1.
struct piece_copies {
    u32 words[WARP_LANES][WIDEST_WINDOW / sizeof(u32) + SIEVE_WORDS];
};

// Returns the copy of the piece from `at` on.
DEVICE const u8 *content_copy_piece(struct burst burst, struct text payload, u32 at) {
    struct piece_copies *copies = (struct piece_copies *)(&DEREF(burst.tasks) + burst.count);
    enum { WORDS = sizeof copies->words[0] / sizeof(u32) };
    u32 *copy = copies->words[lane_index()];
    u32 words[WORDS];
    bytes_load_words(words, WORDS, payload.bytes, payload.length, (int)(at - WIDEST_WINDOW));
    UNROLLED
    for (u32 i = 0; i < WORDS; i++)
        copy[i] = words[i];
    return (const u8 *)__builtin_assume_aligned(copy, sizeof(u32)) + WIDEST_WINDOW;
}

// The payloads are cut into pieces, which the lanes share evenly.
DEVICE_CALL void content_search_burst(GLOBAL(const struct program) program,
                                      struct suffix_filter suffixes, struct burst burst) {
    u32 own = lane_index();
    u32 bytes = own < burst.count ? content_bytes_to_search(program, burst, own) : 0;
    if (bytes)
        burst.tasks[own].is_searched = true;
    u32 pieces = (bytes + SIEVE_BYTES - 1) / SIEVE_BYTES;
    u32 before = warp_inclusive_sum(pieces) - pieces;
    u32 total = warp_sum(pieces);
    for (u32 piece = own; piece - own < total; piece += WARP_LANES) {
        u32 i = 0;
        for (u32 step = WARP_LANES / 2; step; step /= 2)
            i += warp_shuffle(before, i + step) <= piece ? step : 0;
        u32 at = (piece - warp_shuffle(before, i)) * SIEVE_BYTES;
        if (piece >= total)
            continue;
        const struct packet *packet = &DEREF(burst.packets) + i;
        const u8 *copy = content_copy_piece(burst, packet_payload(packet), at);
        content_search_piece(program, suffixes, packet, copy, at, at + SIEVE_BYTES,
                             &DEREF(burst.tasks) + i);
    }
    warp_sync();
}

// Whether the content filters would only count the burst's i-th packet, if it directly follows the
// one before it in its stream. The owner of a busy connection then has much less to do.
DEVICE_CALL bool content_is_clear(GLOBAL(const struct program) program, struct burst burst, u32 i) {
    const struct packet *packet = &burst.packets[i];
    const struct pipeline *pipeline = &program->pipelines[packet->pipeline];
    const struct stage *stages = PROGRAM_AT(program, struct stage, pipeline->stages.offset);
    const struct flow_task *task = &burst.tasks[i];
    if (task->found_rules || task->found_parts || task[-1].found_rules & FOUND_ENDS_AFTER ||
        packet[-1].pipeline != packet->pipeline)
        return false;
    for (u32 bits = pipeline->content_filters; bits; bits &= bits - 1) {
        const struct stage *stage = stages + lowest_bit(bits);
        if (!content_needs_literal(program, stage) ||
            !seam_has_no_window(program, &content_tables_of(program, stage)->literals,
                                packet_payload(packet - 1), packet_payload(packet)))
            return false;
    }
    return true;
}

// A word of a suffix filter of `count` words, from a table of any size.
DEVICE u32 suffix_word_resized(const struct program *program, struct table table, u32 i,
                               u32 count) {
    const u32 *words =
        PROGRAM_AT(program, u32, table.offset) + (i * table.count >> lowest_bit(count));
    u32 word = words[0];
    for (u32 more = 1; more * count < table.count; more++)
        word |= words[more];
    return word;
}

// Adds all of the program's literals to a suffix filter. Every thread calls it.
DEVICE void content_add_suffixes(const struct program *program, u32 *words, u32 count) {
    for (const struct pipeline *pipeline = program->pipelines;
         pipeline < program->pipelines + MAX_PIPELINES; pipeline++) {
        for (u32 bits = pipeline->content_filters; bits; bits &= bits - 1) {
            struct table table = content_literals(program, pipeline, lowest_bit(bits))->suffixes;
            FOR_EACH_THREAD (i, count)
                words[i] |= suffix_word_resized(program, table, i, count);
        }
    }
}

#else

#define content_is_clear(program, burst, i) false

DEVICE void content_search_burst(const struct program *program, struct suffix_filter suffixes,
                                 struct burst burst) {
    for (u32 i = 0; i < burst.count; i++) {
        u32 bytes = content_bytes_to_search(program, burst, i);
        if (bytes)
            content_search_piece(program, suffixes, &burst.packets[i],
                                 packet_payload(&burst.packets[i]).bytes, 0, bytes,
                                 &burst.tasks[i]);
    }
}

#endif
