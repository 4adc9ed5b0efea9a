// The audit log's token bucket. A line may draw it down only as far as its rank allows, so a flood
// of one kind of line leaves room for the rarer kinds.
#pragma once

#include "lib/threads.h"

// Each is the seconds' worth of lines that may be owed.
enum line_rank {
    LINE_ROUTINE = 5, // a request, a query or a flow
    LINE_USUAL = 10,  // a hit or a drop
    LINE_RARE = 12,   // the first in a second for its rule or reason
};

enum { LINE_KIND_BITS = 10 };

struct line_rate {
    u64 cost_ns; // 0 for no limit
    u64 paid_until_ns;
    u64 rare_from_ns[1 << LINE_KIND_BITS]; // by a hash of the kind
};

static inline enum line_rank line_rate_rank(struct line_rate *rate, u64 kind, u64 now_ns) {
    u64 *from_ns = &rate->rare_from_ns[kind * 0x9e3779b97f4a7c15ULL >> (64 - LINE_KIND_BITS)];
    if (now_ns < *from_ns)
        return LINE_USUAL;
    *from_ns = now_ns + NS_PER_S;
    return LINE_RARE;
}

static inline bool line_rate_admit(struct line_rate *rate, enum line_rank rank, u64 now_ns) {
    u64 paid_until_ns = later_of(rate->paid_until_ns, now_ns) + rate->cost_ns;
    if (rate->cost_ns && paid_until_ns > now_ns + rank * NS_PER_S)
        return false;
    rate->paid_until_ns = paid_until_ns;
    return true;
}
