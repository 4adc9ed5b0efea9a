// Reads contiguous bytes that start at a stream's `next`, and moves that past all it has
// understood. A body is skipped at once, before it arrives, so the gaps in it do not matter.
#pragma once

#include "kernels/stages/stream/forks.h"

DEVICE void stream_skip_step(struct stream *stream) {
    stream->next += SKIP_STEP_BYTES;
    stream->steps_left--;
}

DEVICE void stream_follow_from(struct stream *stream, u32 seq) {
    stream->mode = STREAM_MESSAGES;
    stream->origin = stream->next = seq;
    stream->pending = stream->wanted = stream->last_length = stream->carried = 0;
    stream->steps_left = stream->fork_count = 0;
    stream->holds_start = false;
}

// Looks for a message at the start of each later segment.
DEVICE void stream_lose_place(struct stream *stream, bool excused) {
    stream->mode = STREAM_SEARCHING;
    stream->excused = excused;
    stream->searched_long = true;
    stream->pending = stream->last_length = stream->fork_count = 0;
}

// Spares reading a long message again for each of its segments.
DEVICE bool stream_may_have_message(const struct stream *stream, struct text text) {
    enum { CHEAP_BYTES = 64 };
    if (!stream->pending || (stream->pending < CHEAP_BYTES && !stream->wanted))
        return true;
    if (message_kind_of(text) == MESSAGE_TLS)
        return text.length >= stream->wanted;
    return http_head_may_end(text, stream->pending, stream->wanted);
}

DEVICE void stream_enter_body(struct reading *reading, const struct http_head *head) {
    struct stream *stream = reading->stream;
    if (head->body_optional && (head->chunked || head->body_length) && !reading->glancing) {
        if (stream_fork(reading, head))
            return;
        reading_undecided(reading, MESSAGE_HTTP, CAUSE_AMBIGUOUS, true);
    }
    if (head->chunked) {
        stream->mode = STREAM_CHUNKS;
        stream->chunks.size = 0;
        stream->chunks.state = CHUNK_SIZE_START;
    } else {
        skip_body(&stream->next, &stream->steps_left, head->body_length);
    }
}

DEVICE void stream_pass_message(struct reading *reading) {
    struct stream *stream = reading->stream;
    const struct message *message = &reading->message;
    stream->last_start = stream->next;
    stream->last_length = message->length;
    stream->last_framing = message_framing(message);
    stream->next += message->length;
    stream->pending = stream->wanted = stream->carried = 0;
    if (message->kind == MESSAGE_HTTP) {
        // Whether the server agreed to a tunnel cannot be seen, so a request may still follow.
        stream->tunnel = stream->excused = message->head.opens_tunnel;
        stream_enter_body(reading, &message->head);
    } else if (stream->fork_count) {
        stream_take_fork(reading);
    } else {
        stream->mode = STREAM_OPAQUE;
    }
}

DEVICE void stream_meet_other(struct reading *reading) {
    struct stream *stream = reading->stream;
    if (stream->fork_count) {
        stream_take_fork(reading);
        return;
    }
    if (stream->kind && !stream->tunnel) {
        stream_lose_place(stream, false);
    } else {
        stream->mode = STREAM_OPAQUE;
        stream->kind = MESSAGE_UNKNOWN;
        stream->last_start = stream->next;
        stream->pending = stream->last_length = 0;
    }
    reading_other(reading, MESSAGE_UNKNOWN);
}

DEVICE void stream_meet_limit(struct reading *reading) {
    const struct message *message = &reading->message;
    if (message->likeness == LIKE_BARELY) {
        stream_meet_other(reading);
        return;
    }
    if (message->likeness == LIKE_SURELY)
        reading_judge(reading, SEEN_FIRST, true);
    else
        reading_undecided(reading, message->kind, CAUSE_TOO_LONG, true);
    stream_lose_place(reading->stream, true);
}

// Whether bytes that read as a message are rather a body, which a fork takes them for.
DEVICE bool stream_prefers_fork(const struct reading *reading, struct text text) {
    const struct message *message = &reading->message;
    if (message->kind == MESSAGE_TLS)
        return !reading->stream->tunnel;
    return message->likeness == LIKE_SURELY && stream_runs_into_fork(reading, text);
}

// Where the stream is unsure, the rest of a message may already have gone by. A sender cuts a
// message only where a segment is full, and every segment has room for this much (RFC 9293).
DEVICE bool stream_may_have_missed_rest(const struct reading *reading, struct text text) {
    enum { LEAST_MSS = 536 };
    return reading->stream->unsure && (reading->glancing || text.length >= LEAST_MSS);
}

DEVICE void stream_await_rest(struct reading *reading, struct text text) {
    struct stream *stream = reading->stream;
    const struct message *message = &reading->message;
    stream->pending = text.length;
    if (message->kind == MESSAGE_HTTP)
        stream->wanted = text_find(text, '\n') < text.length;
    else if (message->likeness == LIKE_SURELY)
        stream->wanted = message->hello.wanted;
    if (message->likeness == LIKE_BARELY)
        reading_other(reading, MESSAGE_UNKNOWN);
    else if (message->likeness == LIKE_SURELY && stream_may_have_missed_rest(reading, text))
        reading_judge(reading, SEEN_EARLY, false);
}

// Returns whether there may be more to read.
DEVICE bool stream_read_message(struct reading *reading, struct text text) {
    struct stream *stream = reading->stream;
    const struct message *message = &reading->message;
    u32 limit = reading->pipeline->max_head[message_kind_of(text)];
    text.length = min_u32(text.length, limit);
    if (text.length < limit && !stream_may_have_message(stream, text)) {
        stream->pending = text.length;
        return false;
    }
    message_read(text, &reading->message);
    if (stream->fork_count && stream_prefers_fork(reading, text)) {
        stream_take_fork(reading);
        return true;
    }
    if (message->likeness == LIKE_SURELY) {
        stream->kind = message->kind;
        if (reading->pipeline->drops_other)
            reading_other(reading, message->kind);
    }
    if (message->length) {
        bool bare = message->kind == MESSAGE_HTTP && !message->head.has_version &&
                    !message_lead_bytes(text_from(text, message->length));
        reading_judge(reading, bare ? SEEN_UNFINISHED : SEEN_FIRST, false);
        stream_pass_message(reading);
    } else if (message->likeness == LIKE_NOT) {
        stream_meet_other(reading);
    } else if (text.length == limit) {
        stream_meet_limit(reading);
    } else {
        stream_await_rest(reading, text);
        return false;
    }
    return true;
}

DEVICE void stream_read_chunk_byte(struct reading *reading, u8 byte) {
    struct stream *stream = reading->stream;
    stream->next++;
    skip_body(&stream->next, &stream->steps_left, chunks_take(&stream->chunks, byte));
    if (stream->chunks.state == CHUNKS_ENDED) {
        stream->mode = STREAM_MESSAGES;
    } else if (stream->chunks.state == CHUNKS_BROKEN && stream->fork_count) {
        stream_take_fork(reading);
    } else if (stream->chunks.state == CHUNKS_BROKEN) {
        reading_undecided(reading, MESSAGE_HTTP, CAUSE_AMBIGUOUS, true);
        stream_lose_place(stream, true);
    }
}

DEVICE_CALL void stream_read(struct reading *reading, struct text text) {
    struct stream *stream = reading->stream;
    for (u32 start = stream->next;
         stream_is_followed(stream) && stream->next - start < text.length;) {
        struct text rest = text_from(text, stream->next - start);
        if (stream->steps_left)
            stream_skip_step(stream);
        else if (stream->mode == STREAM_CHUNKS)
            stream_read_chunk_byte(reading, rest.bytes[0]);
        else if (message_lead_bytes(text_before(rest, 1)))
            stream->next++;
        else if (!stream_read_message(reading, rest))
            return;
        if (stream->fork_count)
            stream_sort_forks(reading);
    }
}

// Judges the messages at the start of bytes whose place in the stream is unknown, the last as far
// as it goes. Returns false if they leave off within a message or its body.
DEVICE_CALL bool stream_glance(struct reading *reading, struct text text, bool early) {
    struct stream *stream = reading->stream;
    struct stream own = *stream;
    bytes_clear_words(stream, sizeof *stream);
    stream_follow_from(stream, 0);
    stream->excused = stream->unsure = reading->glancing = true;
    reading->early = early;
    stream_read(reading, text);
    bool settled = !stream_is_followed(stream) ||
                   (stream->mode == STREAM_MESSAGES && stream->next == text.length);
    reading->glancing = reading->early = false;
    *stream = own;
    return settled;
}
