// Follows a client's HTTP/2 frames. A field block is parsed once it is whole, like a head, and any
// other frame is skipped, like a body.
#pragma once

#include "kernels/proto/http2.h"
#include "kernels/stages/stream/reader.h"

static_assert(sizeof(struct hpack_table) <= SMALL_BUFFER_BYTES, "it takes one small buffer");

DEVICE void stream_enter_http2(struct stream_reader *reader) {
    struct stream *stream = reader->stream;
    if (stream->fork_count)
        reader_undecided(reader, MESSAGE_HTTP, CAUSE_AMBIGUOUS, true);
    stream->http2 = true;
    stream->kind = MESSAGE_HTTP;
    stream->tunnel = stream->exempt = false;
    stream->fork_count = 0;
    stage_flow_extension(&reader->call)->http2 = (struct http2_state){.cause = CAUSE_TOO_LONG};
}

// If the table has been lost, an empty one takes its place. Returns NULL if there is no buffer.
DEVICE struct hpack_table *http2_lock_table(struct stream_reader *reader,
                                            struct http2_state *state) {
    bool had = state->table.word;
    bool kept = buffer_lock(&reader->user, &state->table);
    if (had && !kept)
        state->cause = cause_of_lost_buffer(&reader->call);
    if (kept)
        buffer_renew(&reader->user, &state->table);
    else if (!buffer_alloc(&reader->user, sizeof(struct hpack_table), true, &state->table))
        return NULL;
    struct hpack_table *table = (struct hpack_table *)buffer_data(&reader->user, state->table);
    if (!kept)
        table->end = table->used = 0;
    return table;
}

// Moves the lines to a buffer of the next size. Returns false if there is none.
DEVICE bool http2_grow_lines(struct stream_reader *reader, struct hpack_decoder *decoder,
                             struct buffer_ref *ref, u32 limit) {
    struct buffer_ref larger = {0};
    if (!buffer_alloc(&reader->user, decoder->room + 1, true, &larger))
        return false;
    u8 *lines = buffer_data(&reader->user, larger);
    ROLLED
    for (u32 i = 0; i < decoder->length; i++)
        lines[i] = decoder->lines[i];
    buffer_unlock(&reader->user, ref, BUFFER_FREE);
    *ref = larger;
    decoder->lines = lines;
    decoder->room = min_u32(pool_buffer_bytes(larger.pool), limit);
    return true;
}

// Returns why the block cannot be decoded, or CAUSE_COUNT. The lines are in the buffer `ref`.
DEVICE u32 http2_decode(struct stream_reader *reader, struct hpack_decoder *decoder,
                        struct buffer_ref *ref) {
    struct http2_state *state = &stage_flow_extension(&reader->call)->http2;
    // A byte can stand for a whole entry, so one packet could otherwise keep a worker for seconds.
    enum { MOST_BYTES_FOR_PACKET = 2 * STREAM_WINDOW_BYTES };
    u32 limit = min_u32(reader->pipeline->max_head[MESSAGE_HTTP],
                        MOST_BYTES_FOR_PACKET - reader->decoded_bytes);
    enum hpack_result result = HPACK_FULL;
    decoder->table = http2_lock_table(reader, state);
    while (decoder->table && result == HPACK_FULL && decoder->room < limit &&
           http2_grow_lines(reader, decoder, ref, limit))
        result = hpack_decode(decoder);
    buffer_unlock(&reader->user, &state->table, BUFFER_NEEDED);
    reader->decoded_bytes += decoder->length;
    if (result == HPACK_FULL)
        return decoder->room < limit ? CAUSE_NO_BUFFER : CAUSE_TOO_LONG;
    if (result == HPACK_UNKNOWN_ENTRY)
        return state->cause;
    return result == HPACK_DONE ? CAUSE_COUNT : CAUSE_AMBIGUOUS;
}

DEVICE void http2_give_up(struct stream_reader *reader, u32 cause) {
    reader_undecided(reader, MESSAGE_HTTP, (enum undecided_cause)cause, true);
    reader_lose_position(reader, true, 0);
}

// The rules apply to as much of the request as can be decoded.
DEVICE void http2_take_block(struct stream_reader *reader, struct text frames) {
    struct message *message = &reader->message;
    struct hpack_decoder decoder = {.cursor = block_cursor_begin(frames)};
    struct buffer_ref lines = {0};
    u32 cause = http2_decode(reader, &decoder, &lines);
    bool whole = cause == CAUSE_COUNT;
    if (decoder.length && http2_read_request(decoder.lines, decoder.length, &message->http)) {
        message->kind = MESSAGE_HTTP;
        message->http.length = whole ? decoder.length : 0;
        message->extent =
            (struct extent){.length = message->http.length, .ambiguous = message->http.ambiguous};
        if (whole && message->http.opens_tunnel)
            stage_count(&reader->call, reader->pipeline->unseen_counters + UNSEEN_HTTP2_TUNNEL);
        if (whole || message->http.method.bytes)
            reader_match(reader, whole ? SEEN_FIRST : SEEN_EARLY, false);
    }
    buffer_unlock(&reader->user, &lines, BUFFER_FREE);
    if (!whole)
        http2_give_up(reader, cause);
}

// Returns whether there may be more to parse.
DEVICE_CALL bool stream_read_frame(struct stream_reader *reader, struct text text) {
    struct stream *stream = reader->stream;
    stream->pending = text.length;
    if (text.length < max_u32(stream->wanted, HTTP2_FRAME_HEADER_BYTES))
        return false;
    u32 length = http2_frame_bytes(text.bytes);
    if (text.bytes[3] == HTTP2_HEADERS) {
        stream->wanted = length = http2_block_bytes(text);
        if (!length || length > reader->pipeline->max_head[MESSAGE_HTTP]) {
            http2_give_up(reader, length ? CAUSE_TOO_LONG : CAUSE_AMBIGUOUS);
            return false;
        }
        if (length > text.length)
            return false;
        http2_take_block(reader, text_before(text, length));
    }
    stream->next += stream->http2 ? length : 0;
    stream->pending = stream->wanted = stream->last_length = stream->carried = 0;
    return true;
}
