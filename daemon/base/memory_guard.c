#include "daemon/base/memory_guard.h"

#include <setjmp.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/base/error.h"
#include "daemon/base/memory_limits.h"

enum {
    SPARE_BYTES = 16 << 20, // left for the other threads
    // The limits are read again after this much, at least and at most.
    LEAST_CREDIT = 1 << 20,
    MOST_CREDIT = 16 << 20,
};

struct guard {
    jmp_buf way_out;
    struct cleanup *cleanups;
    void **blocks; // of the live vectors, which are few
    size_t count, capacity;
    size_t credit; // bytes that may be claimed without another look at the limits
};

static _Thread_local struct guard *guard;

static bool run_guarded(void (*work)(void *context), void *context) {
    if (setjmp(guard->way_out))
        return false;
    work(context);
    return true;
}

bool memory_guard(void (*work)(void *context), void *context) {
    struct guard own = {.credit = LEAST_CREDIT};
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
    // Before the jump, while the stack frames that they lie in are whole.
    for (struct cleanup *cleanup = guard->cleanups; cleanup; cleanup = cleanup->earlier)
        cleanup->run(cleanup->context);
    longjmp(guard->way_out, 1);
}

// What would be left under the tighter limit.
static size_t left_after(size_t mapped, size_t touched) {
    size_t to_map = memory_left_to_map();
    size_t to_touch = memory_left_to_touch();
    if (mapped > to_map || touched > to_touch)
        return 0;
    return to_map - mapped < to_touch - touched ? to_map - mapped : to_touch - touched;
}

bool memory_has_room(size_t bytes) {
    return bytes <= LEAST_CREDIT || left_after(bytes, bytes) >= SPARE_BYTES;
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

void guard_claim(size_t mapped, size_t touched) {
    if (!guard)
        return;
    size_t bytes = mapped > touched ? mapped : touched;
    if (bytes <= guard->credit) {
        guard->credit -= bytes;
        return;
    }
    size_t left = left_after(mapped, touched);
    if (left < SPARE_BYTES)
        memory_exhausted();
    // Half, since malloc's own overhead is not claimed.
    size_t credit = LEAST_CREDIT + (left - SPARE_BYTES) / 2;
    guard->credit = credit < MOST_CREDIT ? credit : MOST_CREDIT;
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
