// A program under construction: its tables, the names of its counters, and the plan in words.
#pragma once

#include <stdio.h>

#include "daemon/config/spec.h"

struct builder {
    struct reader *reader;
    struct spec *spec;
    const struct stage_type *const *stage_types; // indexed by kind; NULL follows the last
    struct vector bytes;
    struct vector counters;  // of struct sample
    struct vector name_sets; // host lists that later rules may share
    FILE *plan;
};

// Adds zeroed bytes, or a copy of `data`, aligned for any table. Returns their offset.
u32 builder_add(struct builder *builder, const void *data, size_t bytes);

// Moves a vector's items into the program.
struct table builder_add_table(struct builder *builder, struct vector *items, size_t item_bytes);

struct table builder_add_text(struct builder *builder, const char *text);

// The pointer is valid until the next addition to the program.
#define BUILDER_AT(builder, type, offset) ((type *)((char *)(builder)->bytes.data + (offset)))

static inline struct program *builder_program(const struct builder *builder) {
    return BUILDER_AT(builder, struct program, 0);
}

// Returns the new counter's index.
u32 builder_add_counter(struct builder *builder, struct sample name);

// Adds a set that kernels/net/match.h searches, and returns its offset. It sorts the vector's
// struct range, joins those that overlap, and frees the vector. Narrow ranges lie within 32 bits.
u32 range_set_add(struct builder *builder, struct vector *vector, bool narrow);
