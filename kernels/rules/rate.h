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
    u32 slot; // of the context's `rate_clocks`
};

// The generic cell rate algorithm: a rate's clock is the time by which it will have paid for all
// that it let through. An excess packet only reads it, so a flood brings no more atomics.
DEVICE_CALL bool rate_is_exceeded(const struct rate *rate, u64 *clock, u64 now_ns, u32 length) {
    // Another worker may have paid for a packet that it took later than this one.
    const u64 most_skew = 1000000000ULL * RATE_TICKS_IN_NS;
    u64 cost = rate->packet_cost + rate->kibibyte_cost * length / 1024;
    u64 most_cost = rate->packet_cost + rate->kibibyte_cost * (MAX_FRAME_BYTES / 1024);
    u64 now = now_ns * RATE_TICKS_IN_NS;
    for (;;) {
        u64 paid = dev_load_u64(clock);
        u64 debt = paid - now <= rate->burst + most_cost + most_skew ? paid - now : 0;
        if (debt >= rate->burst)
            return true;
        if (dev_cas_u64(clock, paid, now + debt + cost))
            return false;
    }
}
