// Allocation. Running out of heap ends the process, or the work that memory_guard.h guards. Large
// mappings fail with an error instead.
#pragma once

#include <stddef.h>

#include "daemon/base/log.h"
#include "lib/region.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define UNUSED __attribute__((unused))

// Zeroed, and never NULL.
void *allocate(size_t count, size_t size) __attribute__((returns_nonnull));

// Like allocate, but aligned to a pair of cache lines, to avoid false sharing between threads.
void *allocate_lines(size_t count, size_t size) __attribute__((returns_nonnull));

// Bytes, or items of one type, that grow at the end. A zeroed struct is empty.
struct vector {
    void *data;
    size_t length, capacity; // in bytes
};

#define VECTOR_COUNT(vector, type) ((vector)->length / sizeof(type))

// Returns the new, zeroed bytes. Earlier pointers into the vector become invalid.
void *vector_extend(struct vector *vector, size_t bytes) __attribute__((returns_nonnull));
void vector_append(struct vector *vector, const void *data, size_t bytes);
void vector_free(struct vector *vector);

// Allocations that are freed together. A zeroed struct is empty.
struct arena {
    struct vector blocks;
};

void *arena_allocate(struct arena *arena, size_t bytes) __attribute__((returns_nonnull));
// Takes over a block from malloc.
void *arena_adopt(struct arena *arena, void *block);
PRINTF_LIKE(2) char *arena_format(struct arena *arena, const char *format, ...);
void arena_free(struct arena *arena);
// Does nothing: for tdestroy, where the items of the tree are an arena's.
void arena_keeps(void *block);

// Unmaps each region in the vector, and frees the vector.
void regions_unmap(struct vector *regions);
