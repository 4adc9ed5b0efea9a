// Finds where a message starts in a stream whose beginning was not seen.
//
// A message is looked for at the start of a segment. The stream's first bytes, and any that could
// begin one, are also kept for a while, in case they come in pieces or out of order.
#pragma once

#include "kernels/streams/read.h"

// Returns whether the segment is now among the held bytes.
DEVICE bool search_keep(struct reading *reading, struct segment segment, bool could_start) {
    struct holder *holder = &reading->holder;
    const struct held *held = holder->held;
    holder_open(holder);
    u32 base = held->extent ? seq_min(held->base, segment.seq) : segment.seq;
    u32 end = held->extent ? seq_max(held_end(held), segment_end(segment)) : segment_end(segment);
    if (end - base > SMALL_BUFFER_BYTES || segment.seq - base > SMALL_BUFFER_BYTES ||
        (held->extent && held->base - base > SMALL_BUFFER_BYTES)) {
        holder_forget(holder);
        reading->stream->searched_long = true;
        base = segment.seq;
    }
    if (segment.text.length > SMALL_BUFFER_BYTES ||
        (!held->extent && !could_start && reading->stream->searched_long))
        return false;
    return holder_add(holder, base, segment) <= HOLD_ADDED;
}

// Returns how much the held bytes around the segment are like a message, and sets its start.
DEVICE u32 search_held(struct reading *reading, struct segment segment, u32 likeness, u32 *start) {
    struct stream *stream = reading->stream;
    u32 starts[] = {holder_run_start(&reading->holder, segment.seq), stream->last_start,
                    segment.seq};
    for (u32 i = 0; i < sizeof starts / sizeof starts[0]; i++) {
        struct segment run = {holder_run(&reading->holder, starts[i]), starts[i]};
        u32 found = segment_covers(run, segment.seq) ? message_likeness(run.text) : (u32)LIKE_NOT;
        if (found >= LIKE_START) {
            stream->last_start = *start = starts[i];
            return found;
        }
    }
    return likeness;
}

// Returns whether the stream is followed from now on.
DEVICE_CALL bool stream_search(struct reading *reading, struct segment segment) {
    const struct stage_call *call = &reading->call;
    struct stream *stream = reading->stream;
    u32 start = segment.seq;
    u32 likeness = message_likeness(segment.text);
    if (likeness != LIKE_SURELY && !call->flow->opened && !stream->kind &&
        flow_is_judged(&call->context->common->flows, connection_key_reversed(call->turn->key),
                       reading->holder.now_s)) { // so this is the server's side
        stream->mode = STREAM_OPAQUE;
        stream->excused = true;
        return false;
    }
    if ((likeness != LIKE_SURELY || reading->holder.held->extent) &&
        search_keep(reading, segment, likeness >= LIKE_START)) {
        u32 held_start = start;
        u32 held_likeness = search_held(reading, segment, likeness, &held_start);
        start = held_likeness == LIKE_SURELY ? held_start : start;
        likeness = max_u32(likeness, held_likeness);
    }
    reading->holds_start = likeness == LIKE_START;
    if (likeness == LIKE_SURELY) {
        stream_follow_from(stream, start);
        stream->tunnel = stream->excused = false;
    } else if (likeness != LIKE_START) {
        reading_other(reading, MESSAGE_UNKNOWN);
    }
    return likeness == LIKE_SURELY;
}
