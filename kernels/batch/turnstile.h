// Lets only a few of a GPU's workers read frames across PCIe at once, first come first served.
//
// Reads beyond those that fill the bus queue up inside the GPU, and hold up every worker's loads
// from its own memory too. Workers then fall into step: all read, and then all leave the bus idle.
//
// It guards no data, so it needs no ordering. Nobody waits for anything else while inside.
#pragma once

#include "gpuwire/device/atomics.h"

// A ticket semaphore: the shares ever taken and ever returned. Both start at 0, and wrap.
struct turnstile {
    u32 entered __attribute__((aligned(128)));
    u32 left __attribute__((aligned(128)));
};

#ifdef __CUDACC__

// How many workers fill the bus was measured on an H100. Short frames take fewer.
enum { SHORT_FRAME_READERS = 14, LONG_FRAME_READERS = 20 };

enum { TURNSTILE_SHARES = SHORT_FRAME_READERS * LONG_FRAME_READERS };

// The shares that a batch takes: 0 for so few bytes that reading them is quicker than queueing.
DEVICE u32 turnstile_shares(u32 bytes, u32 frames) {
    enum { LEAST_BYTES = 4096, SHORT_FRAME_BYTES = 160 };
    if (bytes < LEAST_BYTES)
        return 0;
    return bytes <= frames * SHORT_FRAME_BYTES ? TURNSTILE_SHARES / SHORT_FRAME_READERS
                                               : TURNSTILE_SHARES / LONG_FRAME_READERS;
}

// One thread of the block enters and leaves, and the others wait at a barrier.
DEVICE void turnstile_enter(struct turnstile *turnstile, u32 shares) {
    enum { PAUSE_NS = 100 };
    u32 end = atomicAdd(as_global(&turnstile->entered), shares) + shares;
    while ((int)(end - dev_load(&turnstile->left)) > TURNSTILE_SHARES)
        __nanosleep(PAUSE_NS);
}

DEVICE void turnstile_leave(struct turnstile *turnstile, u32 shares) {
    atomicAdd(as_global(&turnstile->left), shares);
}

#endif
