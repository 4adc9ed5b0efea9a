// The flow table dies with the GPU or the daemon. So each flow mirrors its state to a file in host
// memory, and logs its buffered bytes there. The next engine restores its table from that file.
//
// What a packet changes reaches the host before the packet is sent, since a release fence lies
// between them.
#pragma once

#include "kernels/flow/table.h"

// A digest that changes whenever the flow must be saved again. Most packets change nothing.
DEVICE u64 mirror_summary(const struct flow *flow) {
    const struct stream *stream = &flow->stream;
    u32 state = stream->mode | stream->fork_count << 2 | flow->block.action << 4 |
                flow->guard << 6 | flow->opened << 8 | flow->established << 9 | flow->closed << 10 |
                flow->logs << 11 | flow->seen_s / SAVED_TICK_S % 16 << 12;
    // A server's SYN sets only `has_tail_end`, and must still overwrite the slot's previous entry.
    u32 searching = stream->start_buffered << 1 | flow->has_tail_end;
    u32 position = stream_is_followed(stream) ? stream->next : searching;
    return (u64)(state << 16 | flow->series) << 32 | position;
}

DEVICE u32 saved_flag(bool is_set, u32 flag) {
    return is_set ? flag : 0;
}

// An entry has room for one fork, and only if the stream's own position needs no `detail`.
DEVICE void saved_set_position(struct saved_flow *entry, const struct stream *stream,
                               const struct fork *fork) {
    bool sized = stream->mode == STREAM_BODY && stream->body.state != BODY_PART_END;
    bool fits = !sized || !(stream->body.size >> 32);
    entry->detail = sized ? (u32)stream->body.size : stream->steps_left;
    if (stream->fork_count) {
        bool chunked = fork->body.state != BODY_ENDED;
        fits = stream->fork_count == 1 && stream->mode == STREAM_MESSAGES && !stream->steps_left &&
               (!chunked || fork->body.state == BODY_START);
        entry->state |= chunked ? SAVED_BODY_FORK : SAVED_LENGTH_FORK;
        entry->detail = fork->next;
        entry->second_detail = fork->steps_left;
    }
    entry->state |= saved_flag(!fits, SAVED_INCOMPLETE);
}

DEVICE struct saved_flow saved_flow_of(const struct flow *flow,
                                       const struct flow_extension *extension, u32 now_s) {
    const struct stream *stream = &flow->stream;
    struct saved_flow entry = {.id = flow->id,
                               .position = stream->next,
                               .time_and_port = now_s / SAVED_TICK_S << 8 | flow->port,
                               .series = flow->series};
    entry.state =
        stream->mode << SAVED_MODE | stream->kind << SAVED_KIND |
        (u32)stream->body.state << SAVED_BODY_STATE | flow->block.action << SAVED_ACTION |
        saved_flag(flow->opened, SAVED_OPENED) | saved_flag(flow->established, SAVED_ESTABLISHED) |
        saved_flag(flow->closed, SAVED_CLOSED) | saved_flag(stream->tunnel, SAVED_TUNNEL) |
        saved_flag(stream->exempt, SAVED_EXEMPT) | saved_flag(stream->in_body, SAVED_IN_BODY) |
        saved_flag(flow->block.partly_sent, SAVED_PARTLY_SENT) |
        saved_flag(stream->start_buffered, SAVED_START_BUFFERED) |
        saved_flag(flow->logs, SAVED_HAS_RECORDS) | saved_flag(stream->http2, SAVED_HTTP2);
    if (flow->block.action) {
        entry.position = stream->origin;
        entry.detail = flow->block.cause;
        entry.second_detail = flow->block.missing_seq;
    } else if (stream_is_followed(stream)) {
        saved_set_position(&entry, stream, extension->forks);
    } else if (stream->mode == STREAM_SEARCHING) {
        entry.position = flow->reasm.base;
        entry.detail = stream->last_start;
        entry.second_detail = stream->has_unbuffered ? extension->unbuffered.end : 0;
        entry.state |= saved_flag(stream->has_unbuffered && !flow->guard, SAVED_HAS_UNBUFFERED);
    }
    if (flow->guard && !flow->block.action) {
        bool taken = stream_is_followed(stream) && entry.second_detail;
        entry.state |= flow->guard << SAVED_GUARD | saved_flag(taken, SAVED_INCOMPLETE);
        entry.second_detail = flow->block.missing_seq;
    }
    entry.state |= saved_check(&entry) << SAVED_CHECK;
    return entry;
}

DEVICE_CALL void mirror_save_flow(const struct flow_table *table, const struct flow *flow,
                                  u32 now_s) {
    struct saved_flow entry = saved_flow_of(flow, flow_extension(table, flow), now_s);
    saved_store_pair(&table->mirror.entries[flow->slot], &entry);
}

DEVICE void mirror_tombstones(const struct flow_table *table, u32 bucket, u32 now_s) {
    const struct tombstones *tombstones = &table->buckets[bucket].tombstones;
    struct saved_tombstones entry = {.time = now_s / SAVED_TICK_S};
    for (u32 i = 0; i < TOMBSTONE_WORDS; i++)
        entry.bits[i] = tombstones->current[i] | tombstones->previous[i];
    if (table->mirror.entries)
        saved_store_pair(&table->mirror.tombstones[bucket], &entry);
}

// The segment must not be empty.
DEVICE void mirror_log_record(const struct mirror *mirror, const struct flow *flow,
                              struct segment segment, bool is_first) {
    u32 vectors = vec16_count(segment.text.length);
    u32 first = dev_atomic_add(mirror->log_end, 1 + vectors);
    u32 mask = mirror->log_vectors - 1;
    u64 check = flow->id;
    struct vec16 head = {0}; // it is stored with the header
    ROLLED
    for (u32 i = 0; i < vectors; i++) {
        u32 words[VEC16_BYTES / sizeof(u32)];
        bytes_load_words(words, VEC16_BYTES / sizeof(u32), segment.text.bytes, segment.text.length,
                         (int)(i * VEC16_BYTES));
        struct vec16 vector = {.low = (u64)words[1] << 32 | words[0],
                               .high = (u64)words[3] << 32 | words[2]};
        if (i)
            sys_store_vec16(&mirror->log[(first + 1 + i) & mask], vector);
        else
            head = vector;
        check = log_check_step(check, vector);
    }
    struct log_record record = {.slot = flow->slot,
                                .seq = segment.seq,
                                .length = (u16)segment.text.length,
                                .series = (u16)(flow->series + is_first * RECORD_IS_FIRST)};
    record.check = log_check_end(check, &record);
    sys_store_two(&mirror->log[first & mask], vec16_pack((const u8 *)&record),
                  &mirror->log[(first + 1) & mask], head);
}

// Prepares to log bytes that the flow has just buffered, and returns whether they start a series.
// If they are `all` of its buffered bytes, its earlier records are obsolete. Only a new series
// changes the flow's saved entry.
DEVICE bool mirror_continue_log(struct flow *flow, bool all) {
    bool is_first = all || !flow->logs;
    flow->series += is_first * SERIES_STEP;
    flow->logs = true;
    return is_first;
}

DEVICE_CALL void mirror_log(const struct mirror *mirror, struct flow *flow, struct segment segment,
                            bool all) {
    enum { MOST_RECORD_BYTES = 32768 };
    for (bool is_first = mirror_continue_log(flow, all); segment.text.length; is_first = false) {
        struct segment part = segment_before(segment, segment.seq + MOST_RECORD_BYTES);
        segment = segment_from(segment, segment_end(part));
        mirror_log_record(mirror, flow, part, is_first);
    }
}
