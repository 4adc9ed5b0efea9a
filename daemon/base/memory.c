#include "daemon/base/memory.h"

#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/memory_guard.h"
#include "daemon/base/memory_limits.h"

enum {
    SPARE_BYTES = 16 << 20, // left for the other threads
    // Bounds on how much may be allocated before the limits are read again.
    MIN_CREDIT = 1 << 20,
    MAX_CREDIT = 16 << 20,
};

struct guard {
    jmp_buf way_out;
    struct cleanup *cleanups;
    void **blocks; // of the live vectors, which are few
    size_t count, capacity;
    size_t to_map, to_touch; // bytes that may be claimed without another look at the limits
};

static _Thread_local struct guard *guard;

static bool run_guarded(void (*work)(void *context), void *context) {
    if (setjmp(guard->way_out))
        return false;
    work(context);
    return true;
}

bool memory_guard(void (*work)(void *context), void *context) {
    struct guard own = {.to_map = MIN_CREDIT, .to_touch = MIN_CREDIT};
    guard = &own;
    bool finished = run_guarded(work, context);
    guard = NULL;
    for (size_t i = 0; !finished && i < own.count; i++)
        free(own.blocks[i]);
    free((void *)own.blocks);
    return finished;
}

void memory_exhausted(void) {
    if (!guard) {
        log_info("out of memory");
        _exit(EXIT_RUNTIME);
    }
    // The cleanups run before the jump, while the stack frames that hold them are intact.
    for (struct cleanup *cleanup = guard->cleanups; cleanup; cleanup = cleanup->earlier)
        cleanup->run(cleanup->context);
    longjmp(guard->way_out, 1);
}

static bool leaves_spare(size_t left, size_t bytes) {
    return left >= bytes && left - bytes >= SPARE_BYTES;
}

bool memory_has_room(size_t bytes) {
    return bytes <= MIN_CREDIT || (leaves_spare(memory_left_to_map(), bytes) &&
                                   leaves_spare(memory_left_to_touch(), bytes));
}

void cleanup_push(struct cleanup *cleanup) {
    if (!guard)
        return;
    cleanup->earlier = guard->cleanups;
    guard->cleanups = cleanup;
}

void cleanup_pop(struct cleanup *cleanup) {
    if (guard)
        guard->cleanups = cleanup->earlier;
}

static void claim(size_t *credit, size_t bytes, size_t (*memory_left)(void)) {
    if (bytes <= *credit) {
        *credit -= bytes;
        return;
    }
    size_t left = memory_left();
    if (!leaves_spare(left, bytes))
        memory_exhausted();
    // Half, since malloc's own overhead is not claimed.
    size_t next = MIN_CREDIT + (left - bytes - SPARE_BYTES) / 2;
    *credit = next < MAX_CREDIT ? next : MAX_CREDIT;
}

// Call it before the heap grows by `mapped` bytes, or `touched` bytes are first written.
static void guard_claim(size_t mapped, size_t touched) {
    if (!guard)
        return;
    claim(&guard->to_map, mapped, memory_left_to_map);
    claim(&guard->to_touch, touched, memory_left_to_touch);
}

static void **new_guard_place(void) {
    if (guard->count == guard->capacity) {
        size_t capacity = 2 * guard->capacity + 64;
        void **blocks = (void **)reallocarray((void *)guard->blocks, capacity, sizeof *blocks);
        if (!blocks)
            memory_exhausted();
        guard->blocks = blocks;
        guard->capacity = capacity;
    }
    guard->blocks[guard->count] = NULL;
    return &guard->blocks[guard->count++];
}

// The guard frees the blocks that it tracks. This returns where it keeps `block`, for the caller to
// update, or NULL if it does not track that. A NULL block gets a new place.
static void **guard_place_of(void *block) {
    if (!guard)
        return NULL;
    if (!block)
        return new_guard_place();
    for (size_t i = guard->count; i-- > 0;)
        if (guard->blocks[i] == block)
            return &guard->blocks[i];
    return NULL;
}

static void guard_forget(void *block) {
    void **place = block ? guard_place_of(block) : NULL;
    if (place)
        *place = guard->blocks[--guard->count];
}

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
