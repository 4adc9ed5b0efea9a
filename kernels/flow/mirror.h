// The flow table dies with the GPU or the daemon. So each flow keeps a mark of its state in a file
// in host memory, and logs the bytes that it holds there. The next engine's table starts from that.
//
// What a packet changes reaches the host before the packet is sent, since a release fence lies
// between them.
#pragma once

#include "kernels/flow/table.h"

// Changes whenever the flow's mark must. Most packets change nothing.
DEVICE u64 mirror_summary(const struct flow *flow) {
    const struct stream *stream = &flow->stream;
    u32 state = stream->mode | stream->fork_count << 2 | flow->block.action << 4 |
                flow->guard << 6 | flow->opened << 8 | flow->established << 9 | flow->closed << 10 |
                flow->logs << 11 | flow->seen_s / MARK_TICK_S % 16 << 12;
    // A server's SYN sets nothing but `has_tail_end`, and must replace the last flow's mark.
    u32 searching = stream->holds_start << 1 | flow->has_tail_end;
    u32 place = stream_is_followed(stream) ? stream->next : searching;
    return (u64)(state << 16 | flow->series) << 32 | place;
}

DEVICE u32 mark_flag(bool holds, u32 flag) {
    return holds ? flag : 0;
}

// A mark has room for one fork, beside a place that needs no detail of its own.
DEVICE void mark_take_place(struct mark *mark, const struct stream *stream,
                            const struct fork *fork) {
    bool sized = stream->mode == STREAM_CHUNKS && stream->chunks.state != CHUNK_DATA_END;
    bool fits = !sized || !(stream->chunks.size >> 32);
    mark->detail = sized ? (u32)stream->chunks.size : stream->steps_left;
    if (stream->fork_count) {
        bool chunked = fork->chunks.state != CHUNKS_ENDED;
        fits = stream->fork_count == 1 && stream->mode == STREAM_MESSAGES && !stream->steps_left &&
               (!chunked || fork->chunks.state == CHUNK_SIZE_START);
        mark->state |= chunked ? MARK_CHUNKS_FORK : MARK_BODY_FORK;
        mark->detail = fork->next;
        mark->second_detail = fork->steps_left;
    }
    mark->state |= mark_flag(!fits, MARK_INCOMPLETE);
}

DEVICE struct mark mark_of(const struct flow *flow, const struct flow_extension *extension,
                           u32 now_s) {
    const struct stream *stream = &flow->stream;
    struct mark mark = {flow->id,    stream->next, 0, 0, 0, now_s / MARK_TICK_S << 8 | flow->port,
                        flow->series};
    mark.state =
        stream->mode << MARK_MODE | stream->kind << MARK_KIND |
        (u32)stream->chunks.state << MARK_CHUNK_STATE | flow->block.action << MARK_ACTION |
        mark_flag(flow->opened, MARK_OPENED) | mark_flag(flow->established, MARK_ESTABLISHED) |
        mark_flag(flow->closed, MARK_CLOSED) | mark_flag(stream->tunnel, MARK_TUNNEL) |
        mark_flag(stream->excused, MARK_EXCUSED) | mark_flag(stream->in_body, MARK_IN_BODY) |
        mark_flag(flow->block.partly_sent, MARK_PARTLY_SENT) |
        mark_flag(stream->holds_start, MARK_HOLDS_START) | mark_flag(flow->logs, MARK_HAS_RECORDS);
    if (flow->block.action) {
        mark.position = stream->origin;
        mark.detail = flow->block.cause;
        mark.second_detail = flow->block.lacking;
    } else if (stream_is_followed(stream)) {
        mark_take_place(&mark, stream, extension->forks);
    } else if (stream->mode == STREAM_SEARCHING) {
        mark.position = flow->held.base;
        mark.detail = stream->last_start;
        mark.second_detail = stream->has_unheld ? extension->unheld.end : 0;
        mark.state |= mark_flag(stream->has_unheld && !flow->guard, MARK_HAS_UNHELD);
    }
    if (flow->guard && !flow->block.action) {
        bool taken = stream_is_followed(stream) && mark.second_detail;
        mark.state |= flow->guard << MARK_GUARD | mark_flag(taken, MARK_INCOMPLETE);
        mark.second_detail = flow->block.lacking;
    }
    mark.state |= mark_check(&mark) << MARK_CHECK;
    return mark;
}

DEVICE void mirror_store_pair(void *target, const void *source) {
    sys_store_vec16(target, vec16_pack((const u8 *)source));
    sys_store_vec16((u8 *)target + VEC16_BYTES, vec16_pack((const u8 *)source + VEC16_BYTES));
}

DEVICE_CALL void mirror_mark(const struct flow_table *table, const struct flow *flow, u32 now_s) {
    struct mark mark = mark_of(flow, flow_extension(table, flow), now_s);
    mirror_store_pair(&table->mirror.marks[flow->place], &mark);
}

DEVICE void mirror_tombstones(const struct flow_table *table, u32 bucket, u32 now_s) {
    const struct tombstones *tombstones = &table->buckets[bucket].tombstones;
    struct tombstone_mark mark = {{0}, now_s / MARK_TICK_S, 0};
    for (u32 i = 0; i < TOMBSTONE_WORDS; i++)
        mark.bits[i] = tombstones->current[i] | tombstones->previous[i];
    if (table->mirror.marks)
        mirror_store_pair(&table->mirror.tombstones[bucket], &mark);
}

DEVICE void mirror_log_record(const struct mirror *mirror, const struct flow *flow,
                              struct segment segment, bool is_first) {
    u32 vectors = vec16_count(segment.text.length);
    u32 first = dev_atomic_add(mirror->log_end, 1 + vectors);
    u32 mask = mirror->log_vectors - 1;
    u64 check = flow->id;
    ROLLED
    for (u32 i = 0; i < vectors; i++) {
        u32 words[VEC16_BYTES / sizeof(u32)];
        bytes_load_words(words, VEC16_BYTES / sizeof(u32), segment.text.bytes, segment.text.length,
                         (int)(i * VEC16_BYTES));
        struct vec16 vec16 = {(u64)words[1] << 32 | words[0], (u64)words[3] << 32 | words[2]};
        sys_store_vec16(&mirror->log[(first + 1 + i) & mask], vec16);
        check = log_check_step(check, vec16);
    }
    struct log_record record = {flow->place, 0, segment.seq, (u16)segment.text.length,
                                (u16)(flow->series + is_first * RECORD_IS_FIRST)};
    record.check = log_check_end(check, &record);
    sys_store_vec16(&mirror->log[first & mask], vec16_pack((const u8 *)&record));
}

// Logs bytes that the flow has begun to hold. Where they are `all` that it holds, its earlier
// records no longer count, and a new series starts. Only that changes its mark.
DEVICE_CALL void mirror_log(const struct mirror *mirror, struct flow *flow, struct segment segment,
                            bool all) {
    enum { MOST_RECORD_BYTES = 32768 };
    bool is_first = all || !flow->logs;
    flow->series += is_first * SERIES_STEP;
    flow->logs = true;
    for (; segment.text.length; is_first = false) {
        struct segment part = segment_before(segment, segment.seq + MOST_RECORD_BYTES);
        segment = segment_from(segment, segment_end(part));
        mirror_log_record(mirror, flow, part, is_first);
    }
}
