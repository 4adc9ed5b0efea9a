// The framing of a chunked body (RFC 9112 section 7.1), a byte at a time.
#pragma once

#include "kernels/flow/stream.h"
#include "kernels/util/text.h"

enum chunk_state {
    CHUNK_SIZE_START = BODY_START,
    CHUNK_SIZE,
    CHUNK_EXTENSION, // and whatever else follows the size on its line
    CHUNK_DATA_END = BODY_PART_END,
    CHUNK_TRAILER_START,
    CHUNK_TRAILER,
};

DEVICE u32 chunks_after_size_byte(struct body_state *chunks, u8 byte) {
    u32 digit = byte_hex_value(byte);
    if (digit < 16 && !(chunks->size >> 56)) {
        chunks->size = chunks->size * 16ULL + digit;
        return CHUNK_SIZE;
    }
    bool ends_size = byte == ';' || byte == '\r' || byte == '\n' || byte_is_blank(byte);
    return ends_size && chunks->state == CHUNK_SIZE ? CHUNK_EXTENSION : BODY_BROKEN;
}

// Parses one byte, and returns how many bytes of chunk data follow it.
DEVICE u64 chunks_take(struct body_state *chunks, u8 byte) {
    u32 state = chunks->state;
    u64 data = 0;
    if (state == CHUNK_SIZE_START || state == CHUNK_SIZE)
        state = chunks_after_size_byte(chunks, byte);
    if (state == CHUNK_EXTENSION && byte == '\n') {
        data = chunks->size;
        chunks->size = 0;
        state = data ? CHUNK_DATA_END : CHUNK_TRAILER_START;
    } else if (state == CHUNK_DATA_END && byte != '\r') {
        state = byte == '\n' ? CHUNK_SIZE_START : BODY_BROKEN;
    } else if (state == CHUNK_TRAILER_START && byte != '\r') {
        state = byte == '\n' ? BODY_ENDED : CHUNK_TRAILER;
    } else if (state == CHUNK_TRAILER && byte == '\n') {
        state = CHUNK_TRAILER_START;
    }
    chunks->state = state;
    return data;
}
