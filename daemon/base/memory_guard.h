// Lets one piece of work run out of memory without ending the process.
//
// The functions of memory.h never return NULL. Within memory_guard they leave the work by a long
// jump instead, and the vectors that it made are freed. Anything else that the work holds while it
// allocates, such as an arena, a block from `allocate` or a library's object, needs a cleanup.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Returns false if `work` ran out of memory. It is stopped a little before that, so that the other
// threads can still allocate. Guards do not nest.
bool memory_guard(void (*work)(void *context), void *context);

// For an allocation that has failed. Leaves the guarded work, or else ends the process.
__attribute__((noreturn)) void memory_exhausted(void);

// Whether that much more can be allocated and used, with some to spare.
bool memory_has_room(size_t bytes);

// Runs if the memory runs out between its push and its pop, the latest first. It must not allocate.
struct cleanup {
    void (*run)(void *context);
    void *context;
    struct cleanup *earlier;
};

void cleanup_push(struct cleanup *cleanup);
void cleanup_pop(struct cleanup *cleanup);
