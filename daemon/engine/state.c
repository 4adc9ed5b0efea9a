#include "daemon/engine/state.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>

#include "kernels/flow/quic_clients.h"
#include "kernels/flow/table.h"

enum { GPU_FLOWS = 4 << 20, CPU_FLOWS = 256 << 10, LEAST_POOL_BUFFERS = 64 };
enum { MOST_SOURCE_BUCKETS = 2 << 20 };

u32 state_flow_capacity(const struct device *device, const struct program *program,
                        bool repeatable) {
    if (program->flow_capacity)
        return program->flow_capacity;
    return device->kind == DEVICE_GPU && !repeatable ? GPU_FLOWS : CPU_FLOWS;
}

bool state_shape_of(const struct device *device, const struct program *program,
                    const struct queue_map *queue_map, struct state_shape *shape,
                    struct error *error) {
    u32 capacity = queue_map->flow_capacity
                       ? queue_map->flow_capacity
                       : state_flow_capacity(device, program, queue_map->repeatable);
    *shape =
        (struct state_shape){.connections = capacity, .own_state_bytes = program->own_state_bytes};
    if (program->needs_flows || queue_map->supervised)
        shape->flows = capacity;
    if (program->rate_count || queue_map->supervised)
        shape->source_buckets = min_u32(2 * capacity, MOST_SOURCE_BUCKETS);
    return queue_map->repeatable ||
           getrandom(shape->secret, sizeof shape->secret, 0) == sizeof shape->secret ||
           fail(error, "cannot get a secret for the flow table: %s", strerror(errno));
}

static void *carve(u64 *next, size_t bytes) {
    void *start = (void *)*next;
    *next += round_up(bytes, 256);
    return start;
}

// There are twice as many slots as flows, since a hash fills the buckets unevenly.
u32 state_bucket_count(const struct state_shape *shape) {
    return (2ULL * shape->flows + BUCKET_FLOWS - 1) / BUCKET_FLOWS;
}

// Packet loss, and not the number of connections, decides how many long heads are buffered at once.
// So beyond the CPU's default table size, the medium and large pools grow more slowly.
static u32 pool_count(u32 pool, u32 flows) {
    static const struct {
        u32 flows_each, later_flows_each;
    } pools[POOL_COUNT] = {[POOL_SMALL] = {.flows_each = 16, .later_flows_each = 16},
                           [POOL_MEDIUM] = {.flows_each = 16, .later_flows_each = 128},
                           [POOL_LARGE] = {.flows_each = 128, .later_flows_each = 2048}};
    return max_u32(max_u32(LEAST_POOL_BUFFERS, flows / pools[pool].later_flows_each),
                   min_u32(flows, CPU_FLOWS) / pools[pool].flows_each);
}

// Most messages are whole within microseconds, so few are in a table at once.
static struct partial_table lay_out_partials(u32 flows, u64 *next) {
    enum { FLOWS_EACH = 512, LEAST_BUCKETS = 16, MOST_BUCKETS = 2048 };
    struct partial_table table = {
        .bucket_count = min_u32(max_u32(flows / FLOWS_EACH, LEAST_BUCKETS), MOST_BUCKETS)};
    table.buckets = carve(next, table.bucket_count * sizeof *table.buckets);
    table.buffers = carve(next, (size_t)table.bucket_count * PARTIAL_WAYS * sizeof *table.buffers);
    return table;
}

static void lay_out_datagrams(struct datagram_tables *tables, u32 flows, u64 *next) {
    tables->fragments = lay_out_partials(flows, next);
    tables->hellos = lay_out_partials(flows, next);
    tables->client_bucket_count = (flows + QUIC_CLIENT_WAYS - 1) / QUIC_CLIENT_WAYS;
    tables->clients = carve(next, tables->client_bucket_count * sizeof *tables->clients);
}

static struct engine_state lay_out(const struct state_shape *shape, u64 *next) {
    struct engine_state state = {.flows.secret = {shape->secret[0], shape->secret[1]}};
    struct flow_table *table = &state.flows;
    state.rate_clocks = carve(next, MAX_RATES * sizeof(u64));
    state.sources.bucket_count = max_u32(shape->source_buckets, 1);
    state.sources.buckets = carve(next, state.sources.bucket_count * sizeof *state.sources.buckets);
    state.connections = carve(next, sizeof *state.connections);
    state.own_state = carve(next, shape->own_state_bytes);
    if (!shape->flows)
        return state;
    table->bucket_count = state_bucket_count(shape);
    table->mirror.log_end = carve(next, sizeof *table->mirror.log_end);

    size_t slots = (size_t)table->bucket_count * BUCKET_FLOWS;
    table->buckets = carve(next, table->bucket_count * sizeof *table->buckets);
    table->flows = carve(next, slots * sizeof *table->flows);
    table->extensions = carve(next, slots * sizeof *table->extensions);

    for (u32 i = 0; i < POOL_COUNT; i++) {
        struct buffer_pool *pool = &table->pools[i];
        pool->count = pool_count(i, shape->flows);
        pool->slots = carve(next, pool->count * sizeof *pool->slots);
        pool->counts = carve(next, sizeof *pool->counts);
        pool->buffers = carve(next, (size_t)pool->count * pool_stride(i));
    }
    lay_out_datagrams(&table->datagrams, shape->flows, next);
    return state;
}

size_t state_bytes(const struct state_shape *shape) {
    u64 end = 0;
    lay_out(shape, &end);
    return end;
}

struct engine_state state_lay_out(const struct state_shape *shape, u8 *memory) {
    u64 next = (u64)memory;
    return lay_out(shape, &next);
}
