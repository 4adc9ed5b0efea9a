#include "daemon/engine/common.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>

u32 common_flow_capacity(const struct device *device, const struct program *program,
                         bool repeatable) {
    enum { GPU_FLOWS = 4 << 20, CPU_FLOWS = 256 << 10 };
    if (program->flow_capacity)
        return program->flow_capacity;
    return device->kind == DEVICE_GPU && !repeatable ? GPU_FLOWS : CPU_FLOWS;
}

bool common_shape_of(const struct device *device, const struct program *program,
                     const struct wiring *wiring, struct common_shape *shape, struct error *error) {
    *shape = (struct common_shape){.own_state_bytes = program->own_state_bytes};
    shape->tap_places = wiring->tap_places;
    if (program->needs_flows || wiring->supervised)
        shape->flows = wiring->flow_capacity
                           ? wiring->flow_capacity
                           : common_flow_capacity(device, program, wiring->repeatable);
    return wiring->repeatable ||
           getrandom(shape->secret, sizeof shape->secret, 0) == sizeof shape->secret ||
           fail(error, "cannot get a secret for the flow table: %s", strerror(errno));
}

static void *carve(u64 *next, size_t bytes) {
    void *start = (void *)*next;
    *next += round_up(bytes, 256);
    return start;
}

// There are twice as many places as flows, since a hash fills the buckets unevenly.
static struct common_state lay_out(const struct common_shape *shape, u64 *next) {
    static const struct {
        u32 flows_each, least;
    } pools[POOL_COUNT] = {[POOL_SMALL] = {16, 64}, [POOL_LARGE] = {2048, 256}};
    struct common_state common = {.flows.secret = {shape->secret[0], shape->secret[1]}};
    struct flow_table *table = &common.flows;
    common.rate_clocks = carve(next, MAX_RATES * sizeof(u64));
    common.own_state = carve(next, shape->own_state_bytes);
    common.tap_spaces = carve(next, shape->tap_places * sizeof *common.tap_spaces);
    if (!shape->flows)
        return common;
    table->bucket_count = (2ULL * shape->flows + BUCKET_FLOWS - 1) / BUCKET_FLOWS;

    size_t places = (size_t)table->bucket_count * BUCKET_FLOWS;
    table->buckets = carve(next, table->bucket_count * sizeof *table->buckets);
    table->flows = carve(next, places * sizeof *table->flows);

    for (u32 i = 0; i < POOL_COUNT; i++) {
        struct buffer_pool *pool = &table->pools[i];
        pool->count = max_u32(shape->flows / pools[i].flows_each, pools[i].least);
        pool->leases = carve(next, pool->count * sizeof *pool->leases);
        pool->buffers = carve(next, (size_t)pool->count * pool_stride(i));
    }
    return common;
}

size_t common_bytes(const struct common_shape *shape) {
    u64 end = 0;
    lay_out(shape, &end);
    return end;
}

struct common_state common_lay_out(const struct common_shape *shape, u8 *memory) {
    u64 next = (u64)memory;
    return lay_out(shape, &next);
}
