// Where the parts of the flow table lie, and how much of it is in use. kernels/flow has the records
// that these pointers lead to.
#pragma once

#include "gpuwire/device/atomics.h"
#include "kernels/abi/sizes.h"
#include "lib/short_names.h"

struct flow_bucket;
union flow_line;
struct buffer_slot;
struct pool_counts;

// X(constant, name in the statistics)
#define POOLS(X) X(SMALL, "small") X(MEDIUM, "medium") X(LARGE, "large")

#define X(constant, name) POOL_##constant,
enum { POOLS(X) POOL_COUNT };
#undef X

// Each buffer is followed by a bit for each of its bytes.
struct buffer_pool {
    GLOBAL(struct buffer_slot) slots;
    GLOBAL(struct pool_counts) counts;
    GLOBAL(u8) buffers;
    u32 count;
};

// The copy of the flows that outlives a failed GPU or daemon. All but `log_end` lie in host memory.
struct mirror {
    struct saved_flow *entries; // NULL if there is no mirror
    struct saved_tombstones *tombstones;
    struct vec16 *log;
    u32 *log_end;    // the number of vec16s written since the start
    u32 log_vectors; // a power of two
};

struct partial_table {
    struct partial_bucket *buckets;
    struct partial_buffer *buffers;
    struct saved_partial *saved; // in the mirror, or NULL
    u32 bucket_count;
};

struct datagram_tables {
    struct partial_table fragments, hellos;
    struct quic_client_bucket *clients;
    u32 client_bucket_count;
};

struct flow_table {
    u64 secret[2];
    GLOBAL(struct flow_bucket) buckets; // NULL where no stage needs flows
    GLOBAL(union flow_line) flows;
    struct flow_extension *extensions;
    // The last bytes of each flow, for content_filter. A reload that brings longer literals adds an
    // array of larger tails, and each flow moves to it with its next segment.
    u8 *tails[TAIL_SIZES];
    u32 tail_size; // the index of the largest
    u32 bucket_count;
    struct buffer_pool pools[POOL_COUNT];
    struct mirror mirror;
    struct datagram_tables datagrams;
};

struct flow_counts {
    u32 flows;
    u32 buffers[POOL_COUNT];
    u32 evictions[POOL_COUNT]; // since the start; it wraps
};
