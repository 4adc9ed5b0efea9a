#include "daemon/base/memory_guard.h"

#include <setjmp.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/base/log.h"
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

void guard_claim(size_t mapped, size_t touched) {
    if (!guard)
        return;
    // Where address space is too short for a thread's own heap, glibc maps each block by itself.
    claim(&guard->to_map, mapped ? mapped + (size_t)getpagesize() : 0, memory_left_to_map);
    claim(&guard->to_touch, touched, memory_left_to_touch);
}

static void **new_place(void) {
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

void **guard_place_of(void *block) {
    if (!guard)
        return NULL;
    if (!block)
        return new_place();
    for (size_t i = guard->count; i-- > 0;)
        if (guard->blocks[i] == block)
            return &guard->blocks[i];
    return NULL;
}

void guard_forget(void *block) {
    void **place = block ? guard_place_of(block) : NULL;
    if (place)
        *place = guard->blocks[--guard->count];
}
