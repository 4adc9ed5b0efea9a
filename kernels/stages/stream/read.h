// Parses contiguous bytes that start at a stream's `next`, and advances `next` past all that is
// complete. A body is skipped at once, before it arrives, so gaps in it do not matter.
#pragma once

#include "kernels/stages/stream/dns.h"
#include "kernels/stages/stream/forks.h"
#include "kernels/stages/stream/prelude.h"
#include "kernels/stages/stream/preparse.h"

// So few bytes are parsed again with each segment, until their first line is whole.
enum { REPARSED_BYTES = 64 };

// A cheap test that avoids parsing a long message again for each of its segments.
DEVICE bool stream_may_have_message(const struct stream *stream, struct text text) {
    if (!stream->pending || stream->wanted == WANTS_ANY_BYTE ||
        (stream->pending < REPARSED_BYTES && !stream->wanted))
        return true;
    return message_may_be_whole(message_kind_of(text), text, stream->pending, stream->wanted);
}

DEVICE void stream_enter_body(struct stream_reader *reader, const struct framing *framing) {
    struct stream *stream = reader->stream;
    if (framing->body_optional && (framing->chunked || framing->body_length) && !reader->peeking) {
        if (stream_fork(reader, framing))
            return;
        reader_undecided(reader, stream->kind, CAUSE_AMBIGUOUS, true);
    }
    if (framing->chunked) {
        stream->mode = STREAM_BODY;
        stream->body = (struct body_state){.state = BODY_START};
    } else {
        skip_body(&stream->next, &stream->steps_left, framing->body_length);
    }
}

DEVICE void stream_pass_message(struct stream_reader *reader) {
    struct stream *stream = reader->stream;
    const struct message *message = &reader->message;
    stream_pass_bytes(stream, message->extent.length, message_framing(message));
    if (!message_is_last(message->kind)) {
        // Whether the server agreed to a tunnel cannot be seen, so a request may still follow.
        stream->tunnel = stream->exempt = message->extent.framing.opens_tunnel;
        stream_enter_body(reader, &message->extent.framing);
    } else if (stream->fork_count) {
        stream_take_fork(reader);
    } else {
        stream->mode = STREAM_OPAQUE;
    }
}

DEVICE_CALL void stream_handle_other(struct stream_reader *reader) {
    struct stream *stream = reader->stream;
    if (stream->fork_count) {
        stream_take_fork(reader);
        return;
    }
    if (stream->kind && !stream->tunnel) {
        reader_lose_position(reader, false, 0);
    } else {
        if (!reader->peeking && stream->kind != MESSAGE_TLS)
            stage_count(&reader->call, reader->pipeline->unseen_counters + UNSEEN_TCP_OTHER);
        stream->mode = STREAM_OPAQUE;
        stream->kind = MESSAGE_UNKNOWN;
        stream->last_start = stream->next;
        stream->pending = stream->last_length = 0;
    }
    reader_other(reader, MESSAGE_UNKNOWN);
}

DEVICE_CALL void stream_handle_limit(struct stream_reader *reader, struct text text) {
    const struct message *message = &reader->message;
    if (message->likeness == LIKE_BARELY) {
        stream_handle_other(reader);
        return;
    }
    if (message->likeness == LIKE_SURELY)
        reader_match(reader, SEEN_FIRST, true);
    else
        reader_undecided(reader, message->kind, CAUSE_TOO_LONG, true);
    reader_lose_position(reader, true, text.length);
}

// Whether bytes that parse as a message are more likely the body that a fork takes them for.
DEVICE bool stream_prefers_fork(const struct stream_reader *reader, struct text text) {
    const struct message *message = &reader->message;
    if (message_is_last(message->kind))
        return !reader->stream->tunnel;
    return message->likeness == LIKE_SURELY && stream_runs_into_fork(reader, text);
}

// In an unsure stream, the rest of a message may already have passed unseen. A sender splits a
// message only where a segment is full, and every segment has room for LEAST_MSS (RFC 9293).
DEVICE bool stream_may_have_missed_rest(const struct stream_reader *reader, struct text text) {
    enum { LEAST_MSS = 536 };
    return reader->stream->unsure && (reader->peeking || text.length >= LEAST_MSS);
}

DEVICE void stream_await_rest(struct stream_reader *reader, struct text text) {
    struct stream *stream = reader->stream;
    const struct message *message = &reader->message;
    stream->pending = text.length;
    stream->wanted = message->extent.wanted;
    if (message->likeness == LIKE_BARELY)
        reader_other(reader, MESSAGE_UNKNOWN);
    else if (message->likeness == LIKE_SURELY && stream_may_have_missed_rest(reader, text))
        reader_match(reader, SEEN_EARLY, false);
}

// Returns whether there may be more to parse.
DEVICE bool stream_read_message(struct stream_reader *reader, struct text text) {
    struct stream *stream = reader->stream;
    const struct message *message = &reader->message;
    u32 limit = reader->pipeline->max_head[message_kind_of(text)];
    text.length = min_u32(text.length, limit);
    if (text.length < limit && !stream_may_have_message(stream, text)) {
        stream->pending = text.length;
        return false;
    }
    if (reader_take_preparsed(reader, text)) {
        stream_pass_message(reader);
        return true;
    }
    message_read(text, &reader->message);
    if (message->likeness < LIKE_START) {
        enum prelude_step step = stream_read_prelude(reader, text);
        if (step == PRELUDE_STEP_PASSED || (step == PRELUDE_STEP_WAIT && text.length < limit))
            return step == PRELUDE_STEP_PASSED;
    }
    if (stream->fork_count && stream_prefers_fork(reader, text)) {
        stream_take_fork(reader);
        return true;
    }
    if (message->likeness == LIKE_SURELY) {
        stream->kind = message->kind;
        if (reader->pipeline->drops_other)
            reader_other(reader, message->kind);
    }
    if (message->extent.length) {
        reader_match(reader, message->extent.unfinished ? SEEN_UNFINISHED : SEEN_FIRST, false);
        stream_pass_message(reader);
    } else if (message->likeness == LIKE_NOT) {
        stream_handle_other(reader);
    } else if (text.length == limit) {
        stream_handle_limit(reader, text);
    } else {
        stream_await_rest(reader, text);
        return false;
    }
    return true;
}

DEVICE_CALL void stream_read_chunk_byte(struct stream_reader *reader, u8 byte) {
    struct stream *stream = reader->stream;
    stream->next++;
    skip_body(&stream->next, &stream->steps_left, chunks_take(&stream->body, byte));
    if (stream->body.state == BODY_ENDED) {
        stream->mode = STREAM_MESSAGES;
    } else if (stream->body.state == BODY_BROKEN && stream->fork_count) {
        stream_take_fork(reader);
    } else if (stream->body.state == BODY_BROKEN) {
        reader_undecided(reader, stream->kind, CAUSE_AMBIGUOUS, true);
        reader_lose_position(reader, true, 0);
    }
}

// For a stream that has, or may have, messages which their first byte does not tell.
DEVICE_CALL bool stream_read_binary(struct stream_reader *reader, struct text text) {
    const struct message *message = &reader->message;
    if (reader->stream->http2)
        return stream_read_frame(reader, text);
    reader->stream->pending = text.length;
    bool is_first = reader->stream->kind != MESSAGE_DNS;
    if (is_first && text.length < DNS_START_BYTES)
        return false;
    reader->stream->kind = MESSAGE_DNS;
    if (is_first && dns_start_is_empty_line(text)) {
        reader_undecided(reader, MESSAGE_DNS, CAUSE_AMBIGUOUS, true);
        reader_lose_position(reader, true, 0);
        return false;
    }
    message_read_dns(text, &reader->message);
    if (message->extent.length) {
        reader_match(reader, SEEN_FIRST, false);
        stream_pass_message(reader);
    } else if (text.length >= reader->pipeline->max_head[MESSAGE_DNS]) {
        stream_handle_limit(reader, text);
    }
    return message->extent.length;
}

DEVICE_CALL void stream_read(struct stream_reader *reader, struct text text) {
    struct stream *stream = reader->stream;
    for (u32 start = stream->next;
         stream_is_followed(stream) && stream->next - start < text.length;) {
        struct text rest = text_from(text, stream->next - start);
        bool binary =
            stream->http2 || (stream->kind != MESSAGE_HTTP && stream_may_be_dns(reader, rest));
        if (stream->steps_left)
            stream_skip_step(stream);
        else if (stream->mode == STREAM_BODY)
            stream_read_chunk_byte(reader, rest.bytes[0]);
        else if (!binary && http_lead_bytes(text_before(rest, 1)))
            stream->next++;
        else if (!(binary ? stream_read_binary(reader, rest) : stream_read_message(reader, rest)))
            return;
        if (stream->fork_count)
            stream_sort_forks(reader);
    }
}

// Inspects the messages at the start of bytes whose position in the stream is unknown, the last one
// as far as it goes. Returns false if the bytes end within a message or its body.
DEVICE_CALL bool stream_peek(struct stream_reader *reader, struct text text, bool early) {
    struct stream *stream = reader->stream;
    struct stream own = *stream;
    bytes_clear_words(stream, sizeof *stream);
    stream_follow_from(stream, 0);
    stream->exempt = stream->unsure = reader->peeking = true;
    reader->early = early;
    stream_read(reader, text);
    bool settled = !stream_is_followed(stream) ||
                   (stream->mode == STREAM_MESSAGES && stream->next == text.length);
    reader->peeking = reader->early = false;
    *stream = own;
    return settled;
}
