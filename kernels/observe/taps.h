// A worker's three taps, which copy packets out of band: for `capture` stages, for `gpuwire trace`
// and for the audit log. Each has its own ring, so that one's slow reader costs the others nothing.
#pragma once

#include "kernels/abi/engine_state.h"
#include "kernels/observe/ring.h"

enum tap_kind { TAP_CAPTURE, TAP_TRACE, TAP_AUDIT, TAP_KIND_COUNT };

enum { TRACE_SELECTOR_BYTES = 4096, TAP_NOTE_BYTES = 256 * 1024 };

// Which packets a trace takes. Its tables follow, at offsets from its own start.
struct trace_selector {
    u32 bytes;
    u32 match;
    u32 ports, verdicts; // a bit for each
    u32 reason;          // 0 for any
    u32 rule_ids, rule_count;
    u32 one_in;
    u32 snap_length;
};

// In host memory, for all workers. The host changes the selector only while `serial` is 0.
struct trace_command {
    u32 serial __attribute__((aligned(128)));
    struct vec16 selector[TRACE_SELECTOR_BYTES / VEC16_BYTES] __attribute__((aligned(128)));
};

// One worker's own, in the memory nearest to it.
struct tap_space {
    struct vec16 selector[TRACE_SELECTOR_BYTES / VEC16_BYTES];
    struct vec16 notes[TAP_NOTE_BYTES / VEC16_BYTES]; // of one batch
};

// Each worker or processor has a place in host memory, where this precedes its rings.
struct tap_place {
    u32 trace_serial __attribute__((aligned(128))); // that it follows
};

struct taps_config {
    const struct trace_command *command; // NULL where there are no taps, as in a replay
    u8 *places;
    u32 place_bytes, place;
    u32 ring_vectors[TAP_KIND_COUNT]; // a power of two, or 0 for an absent tap
    u32 audit_actions;                // a bit for each action whose hits are logged
};

struct taps {
    struct taps_config config;
    struct tap_ring rings[TAP_KIND_COUNT];
    struct tap_space *space;
    u64 command_read_ns;
    u32 trace_serial; // 0 while no trace runs
    u32 trace_selected;
    u32 live; // a bit for each kind that may take records
};

DEVICE u8 *taps_place(const struct taps_config *config, u32 place) {
    return config->places + (u64)place * config->place_bytes;
}

// Also the size of a place, for TAP_KIND_COUNT.
DEVICE u32 taps_ring_offset(const struct taps_config *config, u32 kind) {
    u32 offset = sizeof(struct tap_place);
    for (u32 i = 0; i < kind; i++)
        offset += sizeof(struct tap_indices) + config->ring_vectors[i] * VEC16_BYTES;
    return offset;
}

DEVICE bool tap_is_live(const struct taps *taps, enum tap_kind kind) {
    return taps->live >> kind & 1;
}

DEVICE const struct trace_selector *taps_selector(const struct taps *taps) {
    return (const struct trace_selector *)taps->space->selector;
}

// Returns false if the host may have changed the selector meanwhile.
DEVICE bool taps_fetch_selector(struct taps *taps, u32 serial) {
    const struct trace_command *command = taps->config.command;
    u32 bytes = min_u32(sys_load((const u32 *)command->selector), TRACE_SELECTOR_BYTES);
    for (u32 g = 0; g * VEC16_BYTES < bytes; g++) {
        struct vec16 vec16 = sys_load_vec16(&command->selector[g]);
        bytes_copy(&taps->space->selector[g], &vec16, VEC16_BYTES);
    }
    sys_acquire_fence();
    return sys_acquire(&command->serial) == serial;
}

// Stages leave notes only while a trace or the audit log may want them.
DEVICE void taps_follow_trace(struct taps *taps, struct event_rings *events, u32 serial) {
    taps->trace_serial = serial && taps_fetch_selector(taps, serial) ? serial : 0;
    taps->trace_selected = 0;
    taps->live = (taps->live & ~(1U << TAP_TRACE)) | (taps->trace_serial ? 1U << TAP_TRACE : 0);
    events->noted_actions = taps->trace_serial ? ~0U : taps->config.audit_actions;
    events->note_room = events->noted_actions ? (u32)TAP_NOTE_BYTES : 0;
    struct tap_place *place = (struct tap_place *)taps_place(&taps->config, taps->config.place);
    sys_store(&place->trace_serial, taps->trace_serial);
}

// One thread calls it, with the plan set.
DEVICE_CALL void taps_begin(struct taps *taps, struct event_rings *events,
                            const struct engine_state *engine_state) {
    const struct taps_config *config = &taps->config;
    taps->space = engine_state->tap_spaces + config->place;
    events->notes.slots = taps->space->notes;
    events->notes.mask = TAP_NOTE_BYTES - 1;
    for (u32 kind = 0; kind < TAP_KIND_COUNT; kind++) {
        if (!config->ring_vectors[kind])
            continue;
        tap_ring_locate(&taps->rings[kind].ring,
                        taps_place(config, config->place) + taps_ring_offset(config, kind),
                        config->ring_vectors[kind]);
        tap_ring_resume(&taps->rings[kind]);
        taps->live |= 1U << kind;
    }
    taps_follow_trace(taps, events, sys_acquire(&config->command->serial));
}

DEVICE_CALL void taps_look_at_host(struct taps *taps, struct event_rings *events, bool at_command) {
    u32 serial = at_command ? sys_acquire(&taps->config.command->serial) : taps->trace_serial;
    if (serial != taps->trace_serial)
        taps_follow_trace(taps, events, serial);
    for (u32 kind = 0; kind < TAP_KIND_COUNT; kind++)
        if (tap_is_live(taps, (enum tap_kind)kind) && tap_ring_runs_low(&taps->rings[kind]))
            taps->rings[kind].room = ring_room(&taps->rings[kind].ring);
}

// One thread calls it, between batches.
DEVICE void taps_poll(struct taps *taps, struct event_rings *events, u64 now_ns) {
    enum { COMMAND_INTERVAL_NS = 1000000 };
    bool at_command = taps->config.command && now_ns - taps->command_read_ns >= COMMAND_INTERVAL_NS;
    if (at_command)
        taps->command_read_ns = now_ns;
    if (at_command || taps->live)
        taps_look_at_host(taps, events, at_command);
}

// One thread calls it, after a barrier and a release fence.
DEVICE_CALL void taps_advance(struct taps *taps, struct event_rings *events) {
    events->note_bytes = 0;
    for (u32 kind = 0; kind < TAP_KIND_COUNT; kind++)
        if (tap_is_live(taps, (enum tap_kind)kind))
            tap_ring_advance(&taps->rings[kind]);
}
