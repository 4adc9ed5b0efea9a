#include "daemon/base/memory.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/memory_guard.h"

static void *or_give_up(void *block) {
    if (!block)
        memory_exhausted();
    return block;
}

void *allocate(size_t count, size_t size) {
    guard_claim(count * size, count * size);
    return or_give_up(calloc(count ? count : 1, size ? size : 1));
}

void *allocate_lines(size_t count, size_t size) {
    enum { LINE_PAIR = 128 };
    size_t bytes = round_up(count * size + 1, LINE_PAIR);
    guard_claim(bytes, bytes);
    return memset(or_give_up(aligned_alloc(LINE_PAIR, bytes)), 0, bytes);
}

// Only the old length is doubled, since one large append is often the only one.
static void make_room(struct vector *vector, size_t bytes) {
    size_t capacity = 2 * vector->length + bytes + 64;
    guard_claim(capacity - vector->capacity, 0);
    void **tracked = guard_place_of(vector->data);
    vector->data = or_give_up(realloc(vector->data, capacity));
    vector->capacity = capacity;
    if (tracked)
        *tracked = vector->data;
}

void *vector_extend(struct vector *vector, size_t bytes) {
    if (!vector->data || vector->length + bytes > vector->capacity)
        make_room(vector, bytes);
    guard_claim(0, bytes);
    char *fresh = (char *)vector->data + vector->length;
    vector->length += bytes;
    return memset(fresh, 0, bytes);
}

void vector_append(struct vector *vector, const void *data, size_t bytes) {
    if (bytes)
        memcpy(vector_extend(vector, bytes), data, bytes);
}

void vector_free(struct vector *vector) {
    guard_forget(vector->data);
    free(vector->data);
    *vector = (struct vector){0};
}

// The slot is reserved before the block is allocated, so that running out of memory cannot leak the
// block.
static void **next_place(struct arena *arena) {
    return (void **)vector_extend(&arena->blocks, sizeof(void *));
}

void *arena_adopt(struct arena *arena, void *block) {
    *next_place(arena) = block;
    guard_forget(block);
    return block;
}

void *arena_allocate(struct arena *arena, size_t bytes) {
    void **place = next_place(arena);
    return *place = allocate(1, bytes);
}

char *arena_format(struct arena *arena, const char *format, ...) {
    void **place = next_place(arena);
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    *place = or_give_up(length < 0 ? NULL : text);
    guard_claim((size_t)length, (size_t)length);
    return text;
}

void arena_free(struct arena *arena) {
    void **blocks = (void **)arena->blocks.data;
    for (size_t i = 0; i < VECTOR_COUNT(&arena->blocks, void *); i++)
        free(blocks[i]);
    vector_free(&arena->blocks);
}

void arena_keeps(UNUSED void *block) {
}

void regions_unmap(struct vector *regions) {
    for (size_t i = 0; i < VECTOR_COUNT(regions, struct region); i++)
        region_unmap((struct region *)regions->data + i);
    vector_free(regions);
}
