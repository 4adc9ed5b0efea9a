// Writes a packet's event, and its captured frames, to the taps once its verdict is final.
#pragma once

#include "kernels/abi/filter.h"
#include "kernels/net/inner.h"
#include "kernels/observe/notes.h"
#include "kernels/observe/taps.h"

struct notes_summary {
    u32 vectors;
    u32 audited_hits, audited_messages;
    bool has_audited_drop; // among the hits
    bool has_traced_rule;
};

DEVICE const struct vec16 *taps_note_at(const struct taps *taps, const struct packet *packet,
                                        u32 at, struct note *note) {
    const struct vec16 *start = (const struct vec16 *)(notes_of(&taps->config.notes, packet) + at);
    bytes_copy(note, start, sizeof *note);
    return start;
}

DEVICE bool trace_names_rule(const struct trace_selector *selector, u32 id) {
    for (u32 i = 0; i < selector->rule_count; i++)
        if (PROGRAM_AT(selector, u32, selector->rule_ids)[i] == id)
            return true;
    return false;
}

DEVICE bool audit_takes_message(u32 events, u32 kind) {
    u32 wanting = kind == NOTE_HTTP_REQUEST  ? 1U << AUDIT_HTTP
                  : kind == NOTE_SERVER_NAME ? 1U << AUDIT_TLS | 1U << AUDIT_QUIC
                                             : 1U << AUDIT_DNS;
    return note_is_message(kind) && events & wanting;
}

DEVICE struct notes_summary taps_summarise_notes(const struct taps *taps,
                                                 const struct packet *packet) {
    struct notes_summary summary = {0};
    struct note note = {.previous = packet->last_note};
    for (u32 i = 0; i < packet->note_count; i++) {
        const u8 *start = (const u8 *)taps_note_at(taps, packet, note.previous, &note);
        summary.vectors += note_vectors(&note);
        summary.audited_messages += audit_takes_message(taps->config.audit_events, note.kind);
        if (note.kind != NOTE_RULE_HIT)
            continue;
        struct rule_hit hit;
        bytes_copy(&hit, start + sizeof note, sizeof hit);
        summary.audited_hits += hit.audited;
        summary.has_audited_drop |= hit.audited && hit.enforced && action_drops(hit.action);
        summary.has_traced_rule |=
            taps->trace_serial && trace_names_rule(taps_selector(taps), hit.id);
    }
    return summary;
}

// The later packets of a blocked connection have the rule in their outcome, but no note of a hit.
DEVICE bool trace_names_outcome(const struct trace_selector *selector,
                                const struct program *program, const struct packet *packet) {
    if (!packet->outcome.stage || !packet->outcome.rule)
        return false;
    const struct stage *stage =
        PROGRAM_AT(program, struct stage, program->pipelines[packet->pipeline].stages.offset) +
        packet->outcome.stage - 1;
    u32 rules = PROGRAM_AT(program, struct filter, stage->options)->rules.offset;
    return trace_names_rule(selector,
                            PROGRAM_AT(program, struct rule, rules)[packet->outcome.rule - 1].id);
}

DEVICE bool trace_selects(struct taps *taps, const struct program *program,
                          const struct packet *packet, bool has_traced_rule) {
    const struct trace_selector *selector = taps_selector(taps);
    return selector->verdicts >> packet->outcome.verdict & 1 &&
           selector->ports >> packet->port & 1 &&
           (!selector->reason || selector->reason == packet->outcome.reason) &&
           (!selector->rule_count || has_traced_rule ||
            trace_names_outcome(selector, program, packet)) &&
           packet_matches((tables_ref)selector, selector->match, packet) &&
           (selector->one_in == 1 ||
            block_atomic_add(&taps->trace_selected, 1) % selector->one_in == 0);
}

DEVICE_CALL void event_copy_addresses(const struct packet *packet, const struct headers *headers,
                                      u8 *src, u8 *dst) {
    for (u32 i = 0; headers->flags & HAS_ADDRESSES && i < address_bytes(headers); i++) {
        src[i] = packet->data[src_address_offset(headers) + i];
        dst[i] = packet->data[dst_address_offset(headers) + i];
    }
}

// Enough for the headers and the start of the payload, wherever they may be.
DEVICE u32 audit_snap_length(const struct headers *headers) {
    return headers->flags & IS_USUAL && headers->flags & HAS_PORTS && !tunnel_kind_of(headers)
               ? headers->payload + 8U
               : (u32)AUDIT_SNAP_BYTES;
}

// Notes are linked from the last to the first, so they are laid out from the record's end.
DEVICE_CALL void taps_record(struct taps *taps, const struct program *program, enum tap_kind kind,
                             const struct packet *packet, u32 notes_vectors, u32 events) {
    struct tap_ring *tap = &taps->rings[kind];
    struct tile alone = tile_of_width(1);
    u32 snap_length = kind == TAP_TRACE           ? taps_selector(taps)->snap_length
                      : taps->config.audit_events ? audit_snap_length(&packet->headers)
                                                  : 0;
    struct tap_head head =
        tap_head_of(tap, packet, program->generation, taps->trace_serial, snap_length);
    u32 event_at = head.vectors;
    head.vectors += TAP_EVENT_VECTORS + notes_vectors;
    u32 at = tap_reserve(tap, head.vectors, events);
    if (at == TAP_NO_ROOM)
        return;
    tap_put_head_and_frame(tap, at, &head, packet->data - head.skew, alone);
    struct __attribute__((aligned(16))) {
        struct event event;
    } padded = {.event = {.packet = *packet}};
    struct event *event = &padded.event;
    if (!packet->watched) // the sender has made the record from a result, which has no headers
        packet_read_headers(packet, &event->packet.headers);
    event_copy_addresses(packet, &event->packet.headers, event->src, event->dst);
    event->inner = event->packet.headers;
    event->tunnel = headers_find_inner(packet, &event->inner);
    if (event->tunnel.kind)
        event_copy_addresses(packet, &event->inner, event->inner_src, event->inner_dst);
    tap_put(tap, at + event_at, &padded, TAP_EVENT_VECTORS, alone);
    struct note note = {.previous = packet->last_note};
    at += head.vectors;
    for (u32 i = 0; i < packet->note_count; i++) {
        const struct vec16 *start = taps_note_at(taps, packet, note.previous, &note);
        at -= note_vectors(&note);
        tap_put(tap, at, start, note_vectors(&note), alone);
    }
}

// The last eighths of the ring are kept for hits and messages, and those before them for drops, so
// that a flood of packets or of drops cannot crowd out what is rarer.
DEVICE void taps_audit(struct taps *taps, const struct program *program,
                       const struct packet *packet, struct notes_summary summary) {
    struct tap_ring *tap = &taps->rings[TAP_AUDIT];
    u32 events = summary.audited_hits + summary.audited_messages;
    u32 kept_eighths = events ? 0 : 2;
    if (taps_log_drops(taps)) {
        events += packet_would_drop_without_rule(packet);
        events += packet->outcome.verdict == VERDICT_DROP &&
                  !(summary.has_audited_drop && taps->config.hits_stand_for_drops);
    }
    if (!events) {
        events = taps_log_flows(taps);
        kept_eighths = 4;
    }
    u32 lost = packet->audit_hits_lost;
    if (tap->room < tap->ring.mask / 8 * kept_eighths)
        lost += events;
    else if (events)
        taps_record(taps, program, TAP_AUDIT, packet, summary.vectors, events);
    if (lost)
        block_atomic_add(&tap->lost, lost);
}

// One thread calls it.
DEVICE_CALL void taps_record_packet(struct taps *taps, const struct program *program,
                                    const struct packet *packet) {
    struct notes_summary summary = taps_summarise_notes(taps, packet);
    if (tap_is_live(taps, TAP_REPLAY))
        taps_record(taps, program, TAP_REPLAY, packet, summary.vectors, 1);
    if (tap_is_live(taps, TAP_AUDIT))
        taps_audit(taps, program, packet, summary);
    // A packet that arrived before the trace began has no notes for it.
    if (taps->trace_serial && (packet->watched & WATCH_ACTIONS) == WATCH_ACTIONS &&
        packet->watched & WATCH_RECORD &&
        trace_selects(taps, program, packet, summary.has_traced_rule))
        taps_record(taps, program, TAP_TRACE, packet, summary.vectors, 1);
}

// Every thread of the tile calls it. Captures are linked from the last to the first, so their
// `order` counts down; it stays below the next packet's.
DEVICE_CALL void taps_record_captures(struct taps *taps, const struct program *program,
                                      const struct packet *packet, struct tile tile) {
    struct tap_ring *tap = &taps->rings[TAP_CAPTURE];
    const u8 *notes = notes_of(&taps->config.notes, packet);
    if (packet->captures_lost && tile_is_leader(tile))
        block_atomic_add(&tap->lost, packet->captures_lost);
    for (u32 end = packet->last_capture, rank = MAX_STAGES; end; rank--) {
        const struct capture_note *last = (const struct capture_note *)(notes + end) - 1;
        struct capture_note note = *last;
        struct tap_head head = tap_head_of(tap, packet, program->generation, note.file, 0);
        head.order += rank;
        head.frame_bytes = note.frame_bytes;
        head.skew = note.skew;
        head.vectors += capture_note_vectors(note);
        u32 at = tile_is_leader(tile) ? tap_reserve(tap, head.vectors, 1) : TAP_NO_ROOM;
        at = tile_min(tile, at);
        if (at != TAP_NO_ROOM)
            tap_put_head_and_frame(tap, at, &head, last - capture_note_vectors(note), tile);
        end = note.previous;
    }
}
