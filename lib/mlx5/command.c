#include "lib/mlx5/command.h"

// The field must still be zero, since the value is ORed in.
void field_set(u8 *bytes, struct field field, u64 value) {
    for (u32 bit = field.offset + field.width; bit-- > field.offset; value >>= 1)
        bytes[bit / 8] |= (value & 1) << (7 - bit % 8);
}

u64 field_get(const u8 *bytes, struct field field) {
    u64 value = 0;
    for (u32 bit = field.offset; bit < field.offset + field.width; bit++)
        value = value << 1 | (bytes[bit / 8] >> (7 - bit % 8) & 1);
    return value;
}
