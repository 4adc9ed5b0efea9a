// The state of a worker's taps, and what keeps it in step with the host between batches.
#pragma once

#include "kernels/abi/engine_state.h"
#include "kernels/observe/ring.h"

struct taps {
    struct taps_config config;
    struct tap_ring rings[TAP_KIND_COUNT];
    struct vec16 *selector; // the worker's copy
    u8 *notes;              // of the current batch
    u32 note_room;          // 0 while no tap wants notes
    u32 note_bytes;         // reserved in this batch, which may exceed the room
    u32 noted_actions;      // a bit for each action whose rule hits are wanted
    u64 command_read_ns;
    u32 trace_serial; // 0 while no trace runs
    u32 trace_selected;
    u32 live; // a bit for each kind that may take records
};

DEVICE bool tap_is_live(const struct taps *taps, enum tap_kind kind) {
    return taps->live >> kind & 1;
}

DEVICE const struct trace_selector *taps_selector(const struct taps *taps) {
    return (const struct trace_selector *)taps->selector;
}

// Returns false if the host may have changed the selector meanwhile.
DEVICE bool taps_fetch_selector(struct taps *taps, u32 serial) {
    const struct trace_command *command = taps->config.command;
    u32 bytes = min_u32(sys_load((const u32 *)command->selector), TRACE_SELECTOR_BYTES);
    for (u32 g = 0; g * VEC16_BYTES < bytes; g++) {
        struct vec16 vec16 = sys_load_vec16(&command->selector[g]);
        bytes_copy(&taps->selector[g], &vec16, VEC16_BYTES);
    }
    sys_acquire_fence();
    return sys_acquire(&command->serial) == serial;
}

// Stages leave notes only while a tap may want them.
DEVICE void taps_follow_trace(struct taps *taps, u32 serial) {
    taps->trace_serial = serial && taps_fetch_selector(taps, serial) ? serial : 0;
    taps->trace_selected = 0;
    taps->live = (taps->live & ~(1U << TAP_TRACE)) | (taps->trace_serial ? 1U << TAP_TRACE : 0);
    taps->noted_actions = taps->trace_serial ? ~0U : taps->config.audit_actions;
    taps->note_room =
        taps->noted_actions || tap_is_live(taps, TAP_REPLAY) ? taps->config.note_bytes : 0;
    struct tap_area *place = (struct tap_area *)taps_area(&taps->config, taps->config.place);
    sys_store(&place->trace_serial, taps->trace_serial);
}

// One thread calls it, on cleared state.
DEVICE_CALL void taps_begin(struct taps *taps, const struct taps_config *config,
                            const struct engine_state *engine_state) {
    taps->config = *config;
    u8 *space = engine_state->tap_spaces + config->place * tap_space_bytes(config);
    taps->selector = (struct vec16 *)space;
    taps->notes = space + TRACE_SELECTOR_BYTES;
    for (u32 kind = 0; kind < TAP_KIND_COUNT; kind++) {
        if (!config->ring_vectors[kind])
            continue;
        tap_ring_locate(&taps->rings[kind].ring,
                        taps_area(config, config->place) + taps_ring_offset(config, kind),
                        config->ring_vectors[kind]);
        tap_ring_resume(&taps->rings[kind]);
        taps->live |= 1U << kind;
    }
    taps_follow_trace(taps, sys_acquire(&config->command->serial));
}

DEVICE_CALL void taps_look_at_host(struct taps *taps, bool at_command) {
    u32 serial = at_command ? sys_acquire(&taps->config.command->serial) : taps->trace_serial;
    if (serial != taps->trace_serial)
        taps_follow_trace(taps, serial);
    for (u32 kind = 0; kind < TAP_KIND_COUNT; kind++)
        if (tap_is_live(taps, (enum tap_kind)kind) && tap_ring_runs_low(&taps->rings[kind]))
            taps->rings[kind].room = ring_room(&taps->rings[kind].ring);
}

// One thread calls it, between batches.
DEVICE void taps_poll(struct taps *taps, u64 now_ns) {
    enum { COMMAND_INTERVAL_NS = 1000000 };
    bool at_command = taps->config.command && now_ns - taps->command_read_ns >= COMMAND_INTERVAL_NS;
    if (at_command)
        taps->command_read_ns = now_ns;
    if (at_command || taps->live)
        taps_look_at_host(taps, at_command);
}

// Whether the next batch must wait, because its events might not all fit in a ring that loses none.
DEVICE bool taps_hold_back(const struct taps *taps) {
    enum { MOST_VECTORS = BATCH_SIZE * (TAP_HEAD_VECTORS + TAP_EVENT_VECTORS) };
    return tap_is_live(taps, TAP_REPLAY) &&
           taps->rings[TAP_REPLAY].room < MOST_VECTORS + taps->note_room / VEC16_BYTES;
}

// One thread calls it, after a barrier and a release fence.
DEVICE_CALL void taps_advance(struct taps *taps) {
    taps->note_bytes = 0;
    for (u32 kind = 0; kind < TAP_KIND_COUNT; kind++)
        if (tap_is_live(taps, (enum tap_kind)kind))
            tap_ring_advance(&taps->rings[kind]);
}
