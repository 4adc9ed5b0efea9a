// A ring of slots, each with a state and a payload, from one producer to one consumer. Either may
// be on the CPU or the GPU.
//
// A slot's state is two counters with one writer each, because PCIe offers no atomics: how often it
// has been filled, and how often emptied. It is free while they are equal, and ready while `filled`
// is ahead. A producer that finds its next slot not free must wait, which is the back-pressure.
//
// Ordering. The producer's threads write the payload and meet at a barrier; one of them then issues
// a release fence and stores `filled`. The consumer reads `filled` with an acquire, and its other
// threads pass a barrier after that. So every write to the payload happens before every read of it,
// and so does whatever else the producer wrote or had itself acquired, such as the frames that the
// payload points to. `emptied` is released and acquired in the same way, so those reads happen
// before the next lap's writes. All of it is at system scope, so either end may be anywhere.
#pragma once

#include "gpuwire/device/atomics.h"

enum { SEMAPHORE_SLOTS = 4 };

// The start of a slot. The payload follows it.
struct semaphore_state {
    u32 filled __attribute__((aligned(128)));
    u32 emptied __attribute__((aligned(128)));
};

// The producer's or the consumer's end. The slots must start out cleared.
struct semaphore {
    u8 *slots;
    u64 next;
    u32 slot_bytes; // a multiple of 128
};

DEVICE struct semaphore_state *semaphore_slot(const struct semaphore *end) {
    return (struct semaphore_state *)(end->slots + end->next % SEMAPHORE_SLOTS * end->slot_bytes);
}

DEVICE u32 semaphore_lap(const struct semaphore *end) {
    return (u32)(end->next / SEMAPHORE_SLOTS);
}

DEVICE void *semaphore_payload(const struct semaphore *end) {
    return semaphore_slot(end) + 1;
}

DEVICE bool semaphore_is_free(const struct semaphore *end) {
    return sys_acquire(&semaphore_slot(end)->emptied) == semaphore_lap(end);
}

DEVICE bool semaphore_is_ready(const struct semaphore *end) {
    return sys_acquire(&semaphore_slot(end)->filled) == semaphore_lap(end) + 1;
}

// This and semaphore_release must follow a barrier and a release fence, which calls may share.
DEVICE void semaphore_post(struct semaphore *end) {
    sys_store(&semaphore_slot(end)->filled, semaphore_lap(end) + 1);
    end->next++;
}

DEVICE void semaphore_release(struct semaphore *end) {
    sys_store(&semaphore_slot(end)->emptied, semaphore_lap(end) + 1);
    end->next++;
}
