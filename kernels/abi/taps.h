// Taps carry records of packets from the workers to the host. Each kind has a ring of its own for
// each worker, so that one slow reader costs the others nothing.
#pragma once

#include "gpuwire/device/ring.h"
#include "kernels/abi/events.h"

enum tap_kind {
    TAP_CAPTURE, // frames, for `capture` stages
    TAP_TRACE,   // frames and events, for `gpuwire trace`
    TAP_AUDIT,   // events and the frames' headers, for the audit log
    TAP_REPLAY,  // the event of every packet; the worker waits for room, so that none is lost
    TAP_KIND_COUNT
};

enum {
    TRACE_SELECTOR_BYTES = 4096,
    TAP_EVENT_VECTORS = (sizeof(struct event) + VEC16_BYTES - 1) / VEC16_BYTES,
};

// Followed by the vec16s that hold the frame and, except in a capture, an event and its notes.
struct __attribute__((aligned(16))) tap_head {
    u32 vectors;    // of the whole record, which may wrap round the end of the ring
    u32 batch;      // the same in all records of one batch
    u32 order;      // rises with the packet's index in its batch, and may wrap
    u32 subject;    // a capture's file, or a trace's serial
    u32 generation; // of the program, whose numbers the event uses
    u32 frame_bytes, wire_length;
    u16 skew; // of the frame within its first vec16
    u16 port;
    u64 time_ns;
    struct link link;
};

enum { TAP_HEAD_VECTORS = sizeof(struct tap_head) / VEC16_BYTES };

// In host memory, just before the slots. The host writes `consumer`, the worker the others.
struct tap_indices {
    u32 consumer __attribute__((aligned(128)));
    u32 producer __attribute__((aligned(128)));
    u64 lost;
};

DEVICE struct tap_indices *tap_indices_of(const struct gw_ring *ring) {
    return (struct tap_indices *)ring->slots - 1;
}

DEVICE u32 tap_frame_vectors(const struct tap_head *head) {
    return head->frame_bytes ? vec16_count(head->skew + head->frame_bytes) : 0;
}

// Sets up either end of the ring whose indices lie at `memory`.
DEVICE void tap_ring_locate(struct gw_ring *ring, u8 *memory, u32 vectors) {
    struct tap_indices *indices = (struct tap_indices *)memory;
    ring->producer = &indices->producer;
    ring->consumer = &indices->consumer;
    ring->slots = indices + 1;
    ring->mask = vectors - 1;
}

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

// Each worker has an area of host memory: this struct, and then its rings.
struct tap_area {
    u32 trace_serial __attribute__((aligned(128))); // of the trace that the worker is running
};

// Stages put their notes, and captured frames, in an arena, from which the sender copies them to
// the rings. Consecutive packets share an arena, and take the arenas in turn: see
// packet.note_arena.
enum { NOTE_ARENAS = 4 };

struct note_arenas {
    u8 *bytes; // where the sender can read them
    u64 *used; // for each arena, its latest `note_arena` and below that the bytes reserved since
    u32 room;  // of each
    u32 audit_actions; // a bit for each action whose hits are logged
};

// What the audit log takes, in the order of their names in a spec.
enum audit_event {
    AUDIT_ALERT,
    AUDIT_DROP,
    AUDIT_HTTP,
    AUDIT_TLS,
    AUDIT_QUIC,
    AUDIT_DNS,
    AUDIT_FLOW,
    AUDIT_EVENT_COUNT
};

// The most of a frame's start that goes with an event for the audit log.
enum { AUDIT_SNAP_BYTES = 256 };

struct taps_config {
    const struct trace_command *command; // NULL for a worker that has no taps
    u8 *areas;
    u32 area_bytes, area_index;
    u32 ring_vectors[TAP_KIND_COUNT]; // a power of two, or 0 for an absent tap
    u16 audit_events;                 // a bit for each enum audit_event
    bool hits_stand_for_drops;        // a drop by a rule whose hit is logged has no line of its own
    struct note_arenas notes;
    struct vec16 *selector; // the sender's copy of the trace's selector
};

DEVICE u8 *taps_area(const struct taps_config *config, u32 area_index) {
    return config->areas + (u64)area_index * config->area_bytes;
}

// A ring's offset within an area. For TAP_KIND_COUNT it is the size of the area.
DEVICE u32 taps_ring_offset(const struct taps_config *config, u32 kind) {
    u32 offset = sizeof(struct tap_area);
    for (u32 i = 0; i < kind; i++)
        offset += sizeof(struct tap_indices) + config->ring_vectors[i] * VEC16_BYTES;
    return offset;
}
