// tls_filter for QUIC. A ClientHello may be scrambled over several Initials. All but the one that
// completes it pass, and that one gets the verdict.
#pragma once

#include "kernels/flow/quic_clients.h"
#include "kernels/net/quic_protection.h"
#include "kernels/stages/datagram/other.h"

struct hello_notes {
    u32 judged;       // the bytes of the handshake that the filters have passed
    bool partly_sent; // the server has bytes beyond `judged`
    bool blocked;
};

DEVICE u32 quic_filters(const struct stage_call *call) {
    return pipeline_of(call)->stream_filters[MESSAGE_TLS];
}

DEVICE_CALL void quic_undecided(struct stage_call call, enum undecided_cause cause) {
    filters_undecided(&call, quic_filters(&call), cause, false);
}

DEVICE struct quic_client quic_client_of(const struct stage_call *call,
                                         const struct flow_task *task) {
    return quic_client_find(datagram_tables_of(call), task->id, call->packet->port, task->now_s,
                            call->context->program->flow_timeout_s);
}

// A server knows an attempt by its ID, so the client's address and port do not count. The version
// does (RFC 9000 section 5.2): after Version Negotiation, another ClientHello may come under that
// ID.
DEVICE u64 quic_attempt_key(const struct stage_call *call, const struct flow_task *task,
                            const struct quic_attempt *attempt, u32 version_number) {
    const struct packet *packet = call->packet;
    const struct headers *headers = &packet->headers;
    struct flow_end server = flow_end_of(packet, dst_address_offset(headers), headers->dst_port);
    u64 words[6] = {server.high, server.low,
                    (u64)task->tenant << 32 | attempt->id_bytes << 16 | server.port};
    words[5] = (u64)version_number << 32;
    bytes_copy(words + 3, attempt->id, sizeof attempt->id);
    struct sip sip = sip_start(call->context->engine_state->flows.secret);
    ROLLED
    for (u32 i = 0; i < sizeof words / sizeof *words; i++)
        sip_take(&sip, words[i]);
    return sip_squeeze(&sip);
}

// The TLS module reads records, so the five bytes before the message stand in for a record's header
// meanwhile.
DEVICE bool quic_read_hello(u8 *message, u32 length, struct tls_hello *hello) {
    const u8 header[TLS_RECORD_HEADER_BYTES] = {TLS_HANDSHAKE, 3, 1, (u8)(length >> 8), (u8)length};
    u8 saved[sizeof header];
    u8 *record = message - sizeof header;
    bytes_copy(saved, record, sizeof header);
    bytes_copy(record, header, sizeof header);
    bool certain = tls_read(text_of(record, length + sizeof header), hello) == LIKE_SURELY;
    bytes_copy(record, saved, sizeof header);
    return certain;
}

DEVICE_CALL void quic_judge_hello(struct stage_call call, u8 *message, u32 length) {
    struct tls_hello hello;
    dev_prefetch_to_l1(message, length);
    if (!quic_read_hello(message, length, &hello)) {
        quic_undecided(call, CAUSE_AMBIGUOUS);
        return;
    }
    struct text noted[NOTE_FIELDS] = {{0}};
    if (call.packet->watched & WATCH_NOTES && tls_note(&hello, noted))
        note_add(&call.context->notes, call.packet, NOTE_SERVER_NAME, noted);
    struct fields fields = tls_fields(&hello);
    filters_count_seen(&call, quic_filters(&call));
    for (u32 bits = quic_filters(&call); filters_next(&call, &bits);) {
        filter_judge(&call, &fields);
        if (!call.packet->outcome.verdict && length > filter_of(&call)->max_head)
            filter_undecided(&call, CAUSE_TOO_LONG, false);
        else if (!call.packet->outcome.verdict && (hello.ambiguous || !hello.length))
            filter_undecided(&call, CAUSE_AMBIGUOUS, false);
    }
}

// The length of the handshake's message at `at` if all of it is among the first `run` bytes, or 0.
DEVICE u32 quic_whole_message(struct partial_buffer *buffer, u32 at, u32 run) {
    enum { HEADER_BYTES = 4 };
    if (at + HEADER_BYTES > run)
        return 0;
    u32 length = HEADER_BYTES + (frame_u32(partial_bytes(buffer), at) & 0xffffff);
    return at + length <= run ? length : 0;
}

// Judges each message that has become whole. After a HelloRetryRequest there is a second one.
DEVICE void quic_judge_handshake(const struct stage_call *call, struct partial_buffer *buffer,
                                 u32 run, struct hello_notes *notes) {
    while (!call->packet->outcome.verdict) {
        u32 length = quic_whole_message(buffer, notes->judged, run);
        if (!length)
            return;
        quic_judge_hello(*call, partial_bytes(buffer) + notes->judged, length);
        notes->judged += call->packet->outcome.verdict ? 0 : length;
    }
}

// Returns how many bytes of the handshake the frames hold.
DEVICE u32 quic_keep_frames(const struct stage_call *call, struct partial_buffer *buffer,
                            struct text frames) {
    struct quic_cursor cursor = {.bytes = frames};
    struct quic_crypto crypto;
    bool too_long = false;
    u32 bytes = 0;
    while (quic_next_crypto(&cursor, &crypto)) {
        bool fits = crypto.offset + crypto.text.length <= PARTIAL_BYTES;
        too_long |= !fits;
        cursor.broken = fits && !partial_add(buffer, crypto.offset, crypto.text);
        bytes += crypto.text.length;
    }
    if (too_long || cursor.broken)
        quic_undecided(*call, too_long ? CAUSE_TOO_LONG : CAUSE_AMBIGUOUS);
    return bytes;
}

DEVICE u32 quic_block_cause(const struct stage_call *call) {
    struct stage_call deciding = *call;
    struct outcome outcome = call->packet->outcome;
    deciding.stage =
        PROGRAM_AT(call->context->program, struct stage, pipeline_of(call)->stages.offset) +
        outcome.stage - 1;
    return outcome.rule ? filter_rule(&deciding, outcome.rule - 1)->id : filter_of(&deciding)->id;
}

// Returns the flags that the client earns. A ClientHello that fits one packet is judged each time,
// so that its verdict does not depend on what the table still holds.
DEVICE u32 quic_take_frames(const struct stage_call *call, struct partial_ref ref,
                            struct text frames, bool was_blocked, struct quic_attempt *attempt) {
    struct hello_notes *notes = (struct hello_notes *)ref.buffer->notes;
    const struct packet *packet = call->packet;
    // Taking the lock has emptied L1, and a miss for each sector would keep it held for long.
    dev_prefetch_to_l1(frames.bytes, frames.length);
    u32 bytes = quic_keep_frames(call, ref.buffer, frames);
    u32 run = partial_run(ref.buffer);
    u32 hello_bytes = quic_whole_message(ref.buffer, 0, run);
    bool has_whole = hello_bytes && bytes >= hello_bytes && hello_bytes == ref.buffer->extent;
    bool stays_blocked = (notes->blocked || was_blocked) && !has_whole;
    if (stays_blocked && notes->blocked)
        attempt->cause = ref.buffer->cause;
    if (has_whole)
        notes->judged = 0;
    if (!stays_blocked)
        quic_judge_handshake(call, ref.buffer, run, notes);
    if (packet->outcome.verdict)
        attempt->cause = quic_block_cause(call);
    else if (stays_blocked)
        connection_drop(call->context->program, call->packet, attempt->cause);

    notes->blocked = packet->outcome.verdict;
    if (!notes->blocked)
        notes->partly_sent = ref.buffer->extent > notes->judged;
    ref.buffer->cause = attempt->cause;
    ref.partial->state = notes->partly_sent ? PARTIAL_OPEN : PARTIAL_SETTLED;
    if (notes->blocked)
        return CLIENT_BLOCKED;
    return notes->judged ? CLIENT_ALLOWED : 0;
}

// An Initial that has proved authentic.
struct quic_initial {
    struct partial hello;
    u64 client; // see quic_client_find
    u32 version_number;
    struct text frames;
    bool was_blocked; // by what the table of clients says of its attempt
    struct quic_attempt *attempt;
};

// Returns the client's new flags, or 0, with nothing done, if the ClientHello's bucket is busy.
DEVICE_CALL u32 quic_try_initial(const struct stage_call *call,
                                 const struct quic_initial *initial) {
    enum undecided_cause cause;
    const struct partial_table *table = &datagram_tables_of(call)->hellos;
    struct partial_ref ref = partial_try(table, initial->hello, &cause);
    u32 flags = CLIENT_KNOWN;
    if (!ref.bucket) {
        gw_thread_pause();
        return 0;
    }
    if (ref.partial) {
        u32 before = ref.partial->state;
        ref.partial->seen_s = initial->hello.seen_s;
        flags |=
            quic_take_frames(call, ref, initial->frames, initial->was_blocked, initial->attempt);
        partial_save(table, ref, before, initial->client);
    } else {
        quic_undecided(*call, cause);
    }
    partial_unlock(ref);
    return flags;
}

// Every lane of a warp calls it. The leader of a tile with an authentic Initial has its frames.
DEVICE_CALL void quic_take_initial(struct stage_call call, const struct flow_task *task,
                                   struct quic_initial initial) {
    bool takes = initial.frames.bytes;
    initial.client = task->id;
    if (takes)
        initial.hello = (struct partial){
            .key = quic_attempt_key(&call, task, initial.attempt, initial.version_number),
            .seen_s = task->now_s,
            .source = task->source,
            .port = (u8)call.packet->port};
    u32 flags = 0;
    while (warp_ballot(takes && !flags))
        if (takes && !flags)
            flags = quic_try_initial(&call, &initial);
    if (!takes)
        return;
    struct quic_client client;
    do
        client = quic_client_of(&call, task);
    while (!quic_client_save(&client, (client.flags & ~CLIENT_BLOCKED) | flags));
    quic_client_save_attempt(&client, initial.attempt);
}

// It is forged, or a server's, or its client's first packets are unknown. In the last case the
// server may well read it, so it must not pass where a client would send it.
DEVICE void quic_take_unreadable(const struct stage_call *call, bool client_is_known) {
    const struct headers *headers = &call->packet->headers;
    bool from_client = client_is_known || headers->dst_port == QUIC_PORT;
    if (from_client || headers->dst_port <= headers->src_port)
        datagram_count_unseen(call, UNSEEN_QUIC_INITIAL);
    if (from_client)
        quic_undecided(*call, CAUSE_GAP);
    datagram_other(call, MESSAGE_UNKNOWN);
}

// Room for the plain text of any packet in the datagram, or NULL.
DEVICE struct aes_block *quic_room(const struct stage_call *call) {
    const struct packet *packet = call->packet;
    if (!(packet->headers.flags & IS_REASSEMBLED))
        return (struct aes_block *)stage_scratch(call);
    const struct partial_table *table = &datagram_tables_of(call)->fragments;
    u8 *half = partial_bytes(&table->buffers[view_datagram(table, packet) - 1]) + PARTIAL_BYTES / 2;
    return packet->data + packet->length <= half ? (struct aes_block *)half : NULL;
}

DEVICE struct quic_attempt quic_attempt_to(struct text id) {
    struct quic_attempt attempt = {.id_bytes = id.length};
    ROLLED
    for (u32 i = 0; i < id.length; i++)
        attempt.id[i] = id.bytes[i];
    return attempt;
}

DEVICE bool quic_attempts_are_one(const struct quic_attempt *a, const struct quic_attempt *b) {
    u32 differences = a->id_bytes ^ b->id_bytes;
    ROLLED
    for (u32 i = 0; i < min_u32(a->id_bytes, QUIC_MAX_ID_BYTES); i++)
        differences |= a->id[i] ^ b->id[i];
    return !differences;
}

// Every lane of a warp calls this and the functions down to quic_inspect; see quic_open.
DEVICE u32 quic_from_leader(struct tile tile, u32 value) {
    return warp_shuffle(value, lane_index() - tile.lane);
}

DEVICE struct quic_attempt quic_leaders_attempt(struct tile tile, struct quic_attempt attempt) {
    u32 words[QUIC_ATTEMPT_WORDS];
    bytes_copy(words, &attempt, sizeof words);
    UNROLLED
    for (u32 i = 0; i < QUIC_ATTEMPT_WORDS; i++)
        words[i] = quic_from_leader(tile, words[i]);
    bytes_copy(&attempt, words, sizeof attempt);
    return attempt;
}

DEVICE struct text quic_open_as(const struct stage_call *call, const struct quic_header *header,
                                struct quic_attempt *attempt) {
    struct quic_keys keys;
    quic_derive_keys(call->tile, header->version,
                     text_of(attempt->id, min_u32(attempt->id_bytes, QUIC_MAX_ID_BYTES)), &keys);
    struct quic_opened opened = quic_open(call->tile, &keys, header, attempt->next_number,
                                          header->packet.length ? quic_room(call) : NULL);
    if (opened.frames.bytes)
        attempt->next_number = max_u32(attempt->next_number, min_u32(opened.number, ~1U) + 1);
    return opened.frames;
}

// Once the server has answered, a client sends to the server's ID, but keeps its keys.
DEVICE void quic_inspect_initial(const struct stage_call *call, const struct flow_task *task,
                                 struct quic_header header) {
    bool leads = header.packet.length && tile_is_leader(call->tile);
    struct quic_client client = {0};
    if (leads)
        client = quic_client_of(call, task);
    struct quic_attempt latest = quic_leaders_attempt(call->tile, quic_client_attempt(&client));
    struct quic_attempt fresh = quic_attempt_to(header.destination);
    bool is_known = latest.next_number;
    struct quic_initial initial = {
        .attempt = is_known && quic_attempts_are_one(&latest, &fresh) ? &latest : &fresh};
    ROLLED
    do {
        struct text frames = quic_open_as(call, &header, initial.attempt);
        if (frames.bytes && leads) {
            initial.frames = frames;
            initial.version_number = quic_version_number(header.packet);
        }
        if (header.packet.length && !frames.bytes && is_known && initial.attempt != &latest)
            initial.attempt = &latest;
        else
            header.packet.length = 0;
    } while (warp_ballot(header.packet.length));
    initial.was_blocked = initial.attempt == &latest && client.flags & CLIENT_BLOCKED;
    quic_take_initial(*call, task, initial);
    if (leads && !initial.frames.bytes)
        quic_take_unreadable(call, client.flags);
}

// `call.packet` is a datagram with an Initial, or NULL in a tile that is to spare.
DEVICE_CALL void quic_inspect(struct stage_call call, const struct flow_task *task) {
    enum { MOST_INITIALS = 8 };
    bool goes_on = call.packet;
    struct text rest = goes_on ? packet_payload(call.packet) : text_of(NULL, 0);
    u32 most = goes_on && quic_room(&call) ? MOST_INITIALS : 0;
    for (u32 count = 0;; count++) {
        struct quic_header header;
        bool leads = goes_on && tile_is_leader(call.tile);
        bool found = goes_on && quic_next_initial(&rest, &header);
        if (leads && !found)
            datagram_other(&call, MESSAGE_TLS);
        else if (leads && count == most)
            quic_undecided(call, CAUSE_TOO_LONG);
        goes_on = found && count < most;
        if (!warp_ballot(goes_on))
            return;
        quic_inspect_initial(&call, task, goes_on ? header : (struct quic_header){0});
        goes_on = quic_from_leader(call.tile, goes_on && leads && !call.packet->outcome.verdict);
    }
}

DEVICE bool quic_has_unknown_version(const struct packet *packet) {
    struct text payload = packet_payload(packet);
    return packet->headers.dst_port == QUIC_PORT && payload.length >= QUIC_LEAST_FIRST_DATAGRAM &&
           quic_has_long_header(payload) && quic_version_of(payload) == QUIC_UNKNOWN;
}

// For any other datagram. Returns whether it belongs to a connection whose ClientHello has passed.
DEVICE bool quic_follow(const struct stage_call *call, const struct flow_task *task) {
    struct quic_client client = quic_client_of(call, task);
    if (quic_has_unknown_version(call->packet)) {
        datagram_count_unseen(call, UNSEEN_QUIC_VERSION);
        return false;
    }
    if (client.flags & CLIENT_ALLOWED)
        quic_client_save(&client, client.flags | CLIENT_ACTIVE);
    else if (client.flags & CLIENT_BLOCKED)
        connection_drop(call->context->program, call->packet, quic_client_attempt(&client).cause);
    return client.flags & CLIENT_ALLOWED;
}
