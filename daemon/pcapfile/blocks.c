#include "daemon/pcapfile/blocks.h"

#include <string.h>

enum { OPTION_END = 0, OPTION_COMMENT = 1, OPTION_INTERFACE_NAME = 2, OPTION_MOST_BYTES = 0xfff0 };

#define ADD_WORDS(blocks, ...) \
    vector_append(blocks, (const u32[]){__VA_ARGS__}, sizeof((const u32[]){__VA_ARGS__}))

u32 word_of_halves(u16 first, u16 second) {
    u32 word;
    memcpy(&word, (u16[]){first, second}, sizeof word);
    return word;
}

static void add_padded(struct vector *blocks, const void *bytes, size_t length) {
    memcpy(vector_extend(blocks, round_up(length, 4)), bytes, length);
}

static void add_option(struct vector *blocks, u16 code, const void *bytes, size_t length) {
    ADD_WORDS(blocks, word_of_halves(code, length));
    add_padded(blocks, bytes, length);
}

static size_t open_block(struct vector *blocks, enum pcapng_block kind) {
    size_t start = blocks->length;
    ADD_WORDS(blocks, kind, 0);
    return start;
}

// A block has its length at both ends.
static void close_block(struct vector *blocks, size_t start) {
    u32 total = blocks->length - start + sizeof total;
    ADD_WORDS(blocks, total);
    memcpy((u8 *)blocks->data + start + sizeof(u32), &total, sizeof total);
}

void pcapng_add_section(struct vector *blocks) {
    size_t start = open_block(blocks, PCAPNG_SECTION);
    ADD_WORDS(blocks, PCAPNG_BYTE_ORDER, word_of_halves(1, 0), ~0U, ~0U);
    close_block(blocks, start);
}

void pcapng_add_interface(struct vector *blocks, u32 link_type, const char *name) {
    const u8 nanoseconds = 9;
    size_t start = open_block(blocks, PCAPNG_INTERFACE);
    ADD_WORDS(blocks, word_of_halves(link_type, 0), MAX_FRAME_BYTES);
    if (name)
        add_option(blocks, OPTION_INTERFACE_NAME, name, strnlen(name, OPTION_MOST_BYTES));
    add_option(blocks, PCAPNG_TIME_RESOLUTION, &nanoseconds, 1);
    ADD_WORDS(blocks, OPTION_END);
    close_block(blocks, start);
}

void pcapng_add_packet(struct vector *blocks, u32 interface, const struct frame *frame,
                       const char *comment) {
    u64 time = frame->origin.time_ns;
    size_t start = open_block(blocks, PCAPNG_PACKET);
    ADD_WORDS(blocks, interface, time >> 32, (u32)time, frame->length, frame->origin.wire_length);
    add_padded(blocks, frame->bytes, frame->length);
    if (comment) {
        add_option(blocks, OPTION_COMMENT, comment, strnlen(comment, OPTION_MOST_BYTES));
        ADD_WORDS(blocks, OPTION_END);
    }
    close_block(blocks, start);
}
