// Finds where a message starts in a stream whose beginning was not seen.
//
// A message is looked for at the start of a segment. Its later segments may come first, so some
// bytes are kept for a while: the stream's first ones, any that could begin a message, and those
// beyond a gap. The range of those that passed without a copy is `unheld`. A message that reaches
// into it cannot be judged.
#pragma once

#include "kernels/stages/stream/read.h"

DEVICE void search_note_unheld(struct reading *reading, u32 begin, u32 end) {
    struct seq_range *unheld = &stage_flow_extension(&reading->call)->unheld;
    struct seq_range range = {begin, end};
    range = reading->stream->has_unheld ? range_hull(*unheld, range) : range;
    range.begin = range.end - min_u32(range.end - range.begin, MOST_SKIP_BYTES);
    *unheld = range;
    reading->stream->has_unheld = true;
}

DEVICE void search_forget(struct reading *reading) {
    struct held *held = reading_held(reading);
    if (held->extent)
        search_note_unheld(reading, held->base, held_end(held));
    held_forget(&reading->lessee, held);
    reading->stream->holds_start = reading->call.flow->logs = false;
}

// Returns whether the segment is now among the held bytes. It is `wanted` if it could begin a
// message, or lies beyond a gap.
DEVICE bool search_keep(struct reading *reading, struct segment segment, bool wanted, bool evicts) {
    struct held *held = reading_held(reading);
    if (held->extent && !lease_open(&reading->lessee, &held->lease))
        search_forget(reading);
    u32 base = held->extent ? seq_min(held->base, segment.seq) : segment.seq;
    u32 end = held->extent ? seq_max(held_end(held), segment_end(segment)) : segment_end(segment);
    if (end - base > STREAM_WINDOW_BYTES || segment.seq - base > STREAM_WINDOW_BYTES ||
        (held->extent && held->base - base > STREAM_WINDOW_BYTES)) {
        reading->stream->searched_long = true;
        if (!wanted || segment.text.length > STREAM_WINDOW_BYTES)
            return false;
        search_forget(reading);
        base = segment.seq;
    }
    if (!held->extent && !wanted && reading->stream->searched_long)
        return false;
    u32 result = held_add(&reading->lessee, held, base, segment, evicts);
    if (result == HOLD_CONFLICT) { // the earlier bytes began no message, but these may
        held->extent = 0;
        reading->call.flow->logs = false;
        result = held_add(&reading->lessee, held, segment.seq, segment, evicts);
    }
    reading->kept = result <= HOLD_ADDED;
    return reading->kept;
}

// Returns how much the held bytes around the segment are like a message, and sets its start.
DEVICE u32 search_held(struct reading *reading, struct segment segment, u32 *start) {
    struct stream *stream = reading->stream;
    u32 starts[] = {held_run_start(&reading->lessee, reading_held(reading), segment.seq),
                    stream->last_start, segment.seq};
    for (u32 i = 0; i < sizeof starts / sizeof starts[0]; i++) {
        struct segment run = {reading_run(reading, starts[i]), starts[i]};
        u32 found = segment_covers(run, segment.seq) ? message_likeness(run.text) : (u32)LIKE_NOT;
        if (found >= LIKE_START) {
            stream->last_start = *start = starts[i];
            return found;
        }
    }
    return LIKE_NOT;
}

// Whether the held bytes at `last_start` could still begin a message.
DEVICE bool search_start_stands(struct reading *reading) {
    return reading->stream->holds_start &&
           message_likeness(reading_run(reading, reading->stream->last_start)) >= LIKE_START;
}

DEVICE bool search_is_on_servers_side(const struct reading *reading) {
    const struct stage_call *call = &reading->call;
    return !call->flow->opened && !reading->stream->kind && !reading->stream->holds_start &&
           flow_is_judged(&call->context->engine_state->flows,
                          connection_key_reversed(call->turn->key).id, reading->lessee.now_s);
}

// Returns whether the stream is followed from now on.
DEVICE_CALL bool stream_search(struct reading *reading, struct segment segment) {
    struct stream *stream = reading->stream;
    u32 start = segment.seq;
    u32 likeness = message_likeness(segment.text);
    if (likeness != LIKE_SURELY && search_is_on_servers_side(reading)) {
        stream->mode = STREAM_OPAQUE;
        stream->excused = true;
        return false;
    }
    bool repeated = stream->next - segment.seq <= BACKLOG_BYTES;
    bool could_start = likeness >= LIKE_START;
    u32 earlier_start = stream->last_start;
    bool had_start = search_start_stands(reading);
    bool kept = (likeness != LIKE_SURELY || reading_held(reading)->extent) &&
                search_keep(reading, segment, could_start || !repeated, could_start || had_start);
    if (kept) {
        u32 held_start = start;
        u32 held_likeness = search_held(reading, segment, &held_start);
        start = held_likeness == LIKE_SURELY ? held_start : start;
        likeness = max_u32(likeness, held_likeness);
    }
    // A possible start with a gap behind it keeps its claim, or its message would never be read.
    if (had_start && seq_before(earlier_start, start)) {
        u32 later_start = stream->last_start;
        stream->last_start = earlier_start;
        had_start = search_start_stands(reading);
        start = had_start ? earlier_start : start;
        stream->last_start = had_start ? earlier_start : later_start;
    } else {
        had_start = had_start && search_start_stands(reading);
    }
    if (likeness == LIKE_SURELY) {
        stream_follow_from(stream, start);
        stream->tunnel = stream->excused = false;
        stream->unsure = true;
        return true;
    }
    stream->holds_start = had_start || (kept && likeness == LIKE_START);
    if (likeness != LIKE_START)
        reading_other(reading, MESSAGE_UNKNOWN);
    else if (!kept)
        reading_undecided(reading, stream->kind, CAUSE_NO_BUFFER, false);
    if (reading_dropped(reading))
        return false;
    if (!kept)
        search_note_unheld(reading, segment.seq, segment_end(segment));
    stream->next = repeated ? seq_max(stream->next, segment_end(segment)) : segment_end(segment);
    return false;
}

// Whether a stream that was picked up is waiting for bytes that have already passed.
DEVICE bool stream_awaits_unheld(struct reading *reading) {
    struct stream *stream = reading->stream;
    struct seq_range unheld = stage_flow_extension(&reading->call)->unheld;
    stream->has_unheld = unheld.end - stream->next - 1 < MOST_SKIP_BYTES;
    return stream->has_unheld && range_holds(unheld, stream_awaited(stream));
}
