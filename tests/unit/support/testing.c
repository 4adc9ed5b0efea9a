#include "tests/unit/support/testing.h"

#include "daemon/load/load.h"
#include <string.h>

struct spec *spec_from(const char *text) {
    struct error error;
    struct spec *spec = spec_parse("test.yaml", text, strlen(text), &error);
    assert_ok(spec, error);
    return spec;
}

u64 random_next(u64 *state) {
    u64 value = *state += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

void random_fill(u64 *state, u8 *bytes, size_t length) {
    for (size_t i = 0; i < length; i++)
        bytes[i] = (u8)random_next(state);
}
