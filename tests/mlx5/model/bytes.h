// Big-endian numbers, at byte offsets and at the bit offsets that firmware layouts use.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

static inline uint64_t smaller(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t get_bytes(const uint8_t *at, unsigned count) {
    uint64_t value = 0;
    for (unsigned i = 0; i < count; i++)
        value = value << 8 | at[i];
    return value;
}

static inline void put_bytes(uint8_t *at, unsigned count, uint64_t value) {
    for (; count > 0; value >>= 8)
        at[--count] = (uint8_t)value;
}

// Bit 0 is the top bit of the first byte.
static inline uint64_t get_bits(const uint8_t *bytes, unsigned offset, unsigned width) {
    uint64_t value = 0;
    for (unsigned bit = offset; bit < offset + width; bit++)
        value = value << 1 | (bytes[bit / 8] >> (7 - bit % 8) & 1);
    return value;
}

// The field must be zero beforehand.
static inline void set_bits(uint8_t *bytes, unsigned offset, unsigned width, uint64_t value) {
    for (unsigned bit = offset + width; bit-- > offset && value; value >>= 1)
        bytes[bit / 8] |= (value & 1) << (7 - bit % 8);
}
