#include "tests/unit/support/solo.h"

#include <stdlib.h>

enum { CONNECTION_BUCKETS = 4 };

struct solo *solo_create(const struct program *program, u32 flows) {
    struct solo *solo = allocate_lines(1, sizeof *solo);
    struct state_shape shape = {flows, .own_state_bytes = program->own_state_bytes};
    solo->memory = allocate(state_bytes(&shape) + 256, 1);
    solo->engine_state = state_lay_out(&shape, (u8 *)round_up((size_t)solo->memory, 256));
    struct flow_table *table = &solo->engine_state.flows;
    table->tail_size = TAIL_SIZES - 1;
    table->tails[table->tail_size] =
        allocate((size_t)table->bucket_count * BUCKET_FLOWS, tail_bytes_of(table->tail_size));
    size_t slots = (size_t)CONNECTION_BUCKETS * CONNECTION_WAYS;
    *solo->engine_state.connections =
        (struct connection_table){.entries = allocate_lines(slots, sizeof(struct connection_entry)),
                                  .windows = allocate_lines(slots, sizeof(struct tcp_windows)),
                                  .bucket_count = CONNECTION_BUCKETS};
    solo->context =
        (struct stage_context){.program = program,
                               .counters = allocate(program->counter_count, sizeof(u64)),
                               .engine_state = &solo->engine_state};
    return solo;
}

void solo_free(struct solo *solo) {
    free(solo->context.counters);
    free(solo->engine_state.flows.tails[TAIL_SIZES - 1]);
    free(solo->engine_state.connections->entries);
    free(solo->engine_state.connections->windows);
    free(solo->memory);
    free(solo);
}

struct packet solo_judge(struct solo *solo, u8 *frame, u32 length, u32 wire_length, u64 time_ns) {
    struct packet *packet = &solo->packet;
    packet_arrive(packet, 0, length, 0, time_ns);
    packet->steady_ns = time_ns;
    packet->wire_length = wire_length;
    packet->data = memcpy(allocate(length, 1), frame, length);
    solo->context.scratch = allocate(length, 1);
    burst_process(&solo->context, (struct burst){packet, &solo->task, 1});
    memcpy(frame, packet->data, length);
    free(packet->data);
    free(solo->context.scratch);
    packet->data = frame;
    return *packet;
}
