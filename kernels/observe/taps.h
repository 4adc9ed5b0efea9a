// The state of a sender's taps, and what keeps it in step with the host between batches.
#pragma once

#include "kernels/observe/ring.h"

struct taps {
    struct taps_config config;
    struct tap_ring rings[TAP_KIND_COUNT];
    u32 watched; // the WATCH_* bits for new packets
    u64 command_read_ns;
    u32 trace_serial; // 0 while no trace runs
    u32 trace_selected;
    bool trace_changed; // and the host has yet to be told
    u32 live;           // a bit for each kind that may take records
};

DEVICE bool tap_is_live(const struct taps *taps, enum tap_kind kind) {
    return taps->live >> kind & 1;
}

DEVICE const struct trace_selector *taps_selector(const struct taps *taps) {
    return (const struct trace_selector *)taps->config.selector;
}

// Returns false if the host may have changed the selector meanwhile.
DEVICE bool taps_fetch_selector(struct taps *taps, u32 serial) {
    const struct trace_command *command = taps->config.command;
    u32 bytes = min_u32(sys_load((const u32 *)command->selector), TRACE_SELECTOR_BYTES);
    for (u32 v = 0; v * VEC16_BYTES < bytes; v++) {
        struct vec16 vec16 = sys_load_vec16(&command->selector[v]);
        bytes_copy(&taps->config.selector[v], &vec16, VEC16_BYTES);
    }
    sys_acquire_fence();
    return sys_acquire(&command->serial) == serial;
}

// Starts or ends a trace. Stages attach notes only while some tap may want them.
DEVICE void taps_set_trace(struct taps *taps, u32 serial) {
    taps->trace_serial = serial && taps_fetch_selector(taps, serial) ? serial : 0;
    taps->trace_selected = 0;
    taps->trace_changed = true;
    taps->live = (taps->live & ~(1U << TAP_TRACE)) | (taps->trace_serial ? 1U << TAP_TRACE : 0);
    u32 events = taps->config.audit_events;
    u32 actions = taps->trace_serial ? (u32)WATCH_ACTIONS : taps->config.notes.audit_actions;
    actions |= events >> AUDIT_DROP & 1 ? 1U << ACTION_DROP | 1U << ACTION_RESET : 0;
    bool all_packets = taps->trace_serial || tap_is_live(taps, TAP_REPLAY);
    taps->watched = actions | (events || all_packets ? WATCH_NOTES : 0) |
                    (all_packets ? WATCH_RECORD : 0) |
                    (tap_is_live(taps, TAP_CAPTURE) ? WATCH_CAPTURES : 0);
}

// Tells the host which trace is running, once new packets get `watched`.
DEVICE void taps_confirm_trace(struct taps *taps) {
    taps->trace_changed = false;
    struct tap_area *area = (struct tap_area *)taps_area(&taps->config, taps->config.area_index);
    sys_release_fence();
    sys_store(&area->trace_serial, taps->trace_serial);
}

// One thread calls it, on cleared state.
DEVICE_CALL void taps_begin(struct taps *taps, const struct taps_config *config) {
    taps->config = *config;
    for (u32 kind = 0; kind < TAP_KIND_COUNT; kind++) {
        if (!config->ring_vectors[kind])
            continue;
        tap_ring_locate(&taps->rings[kind].ring,
                        taps_area(config, config->area_index) + taps_ring_offset(config, kind),
                        config->ring_vectors[kind]);
        tap_ring_resume(&taps->rings[kind]);
        taps->live |= 1U << kind;
    }
    taps_set_trace(taps, sys_acquire(&config->command->serial));
}

DEVICE_CALL void taps_read_host(struct taps *taps, bool command_due) {
    u32 serial = command_due ? sys_acquire(&taps->config.command->serial) : taps->trace_serial;
    if (serial != taps->trace_serial)
        taps_set_trace(taps, serial);
    for (u32 kind = 0; kind < TAP_KIND_COUNT; kind++) {
        struct tap_ring *tap = &taps->rings[kind];
        // The host's index lies across PCIe, so it is read only once an eighth of the ring is used.
        if (tap_is_live(taps, (enum tap_kind)kind) &&
            tap->room < tap->ring.mask - tap->ring.mask / 8)
            tap->room = gw_ring_room(&tap->ring);
    }
}

// One thread calls it, between batches.
DEVICE void taps_poll(struct taps *taps, u64 now_ns) {
    enum { COMMAND_INTERVAL_NS = 1000000 };
    bool command_due =
        taps->config.command && now_ns - taps->command_read_ns >= COMMAND_INTERVAL_NS;
    if (command_due)
        taps->command_read_ns = now_ns;
    if (command_due || taps->live)
        taps_read_host(taps, command_due);
}

// Whether the next batch must wait, because its events might not fit in replay's lossless ring. The
// notes of such a batch lie in one arena.
DEVICE bool taps_hold_back(const struct taps *taps) {
    enum { FRAME_VECTORS = AUDIT_SNAP_BYTES / VEC16_BYTES + 1 };
    enum { MOST_VECTORS = BATCH_SIZE * (TAP_HEAD_VECTORS + FRAME_VECTORS + TAP_EVENT_VECTORS) };
    return tap_is_live(taps, TAP_REPLAY) &&
           taps->rings[TAP_REPLAY].room < MOST_VECTORS + taps->config.notes.room / VEC16_BYTES;
}

DEVICE bool taps_log_drops(const struct taps *taps) {
    return taps->config.audit_events >> AUDIT_DROP & 1;
}

DEVICE bool taps_log_flows(const struct taps *taps) {
    return taps->config.audit_events >> AUDIT_FLOW & 1;
}

// Flow records need every packet's record, which slows the sender. So it asks for them only while
// the host keeps up.
DEVICE u32 taps_watched(const struct taps *taps) {
    const struct tap_ring *audit = &taps->rings[TAP_AUDIT];
    return taps->watched |
           (taps_log_flows(taps) && audit->room >= audit->ring.mask / 2 ? WATCH_RECORD : 0);
}

// One thread calls it, after a barrier and a release fence.
DEVICE_CALL void taps_advance(struct taps *taps) {
    for (u32 kind = 0; kind < TAP_KIND_COUNT; kind++)
        if (tap_is_live(taps, (enum tap_kind)kind))
            tap_ring_advance(&taps->rings[kind]);
}
