// A limit on packets or bytes a second, which all workers share.
#pragma once

#include "gpuwire/device/atomics.h"
#include "kernels/abi/sizes.h"

// Times are in 1/256 ns, and wrap.
enum { RATE_TICKS_IN_NS = 256 };

struct rate {
    u64 packet_cost;
    u64 kibibyte_cost;
    u64 burst;
    u32 slot; // its index in `engine_state.rate_clocks`
};

// The generic cell rate algorithm: `clock` is the theoretical arrival time of the next packet. An
// excess packet only reads the clock, so a flood causes no more atomics.
DEVICE_CALL bool rate_is_exceeded(const struct rate *rate, u64 *clock, u64 now_ns, u32 length) {
    // Another worker may already have advanced the clock for a packet that arrived later.
    const u64 most_skew = 1000000000ULL * RATE_TICKS_IN_NS;
    u64 cost = rate->packet_cost + rate->kibibyte_cost * length / 1024;
    u64 most_cost = rate->packet_cost + rate->kibibyte_cost * (MAX_FRAME_BYTES / 1024);
    u64 now = now_ns * RATE_TICKS_IN_NS;
    for (;;) {
        u64 due = dev_load_u64(clock);
        u64 debt = due - now <= rate->burst + most_cost + most_skew ? due - now : 0;
        if (debt >= rate->burst)
            return true;
        if (dev_cas_u64(clock, due, now + debt + cost))
            return false;
    }
}
