// Connection tracking, for the rules with `state`.
//
// An acl only asks what a packet is. The packet changes its connection when it is forwarded, by
// whichever pipeline. So what is dropped leaves no trace, and the way back needs no stage.
//
// Neither step waits for an earlier packet. A reply cannot arrive before the packet that it answers
// has been forwarded, and the packets that one end sends in a row may be taken in any order.
#pragma once

#include "kernels/net/match.h"
#include "kernels/rules/stage.h"
#include "kernels/stages/conntrack/tcp.h"
#include "kernels/stages/conntrack/tuple.h"

// A datagram's entry holds its first fragment's STATE_* bits in place of other flags.
enum { CT_DATAGRAM_STATE_SHIFT = 5 };

DEVICE struct ct_call ct_call_of(const struct stage_context *context, const struct packet *packet) {
    const struct connection_table *table = context->engine_state->connections;
    return (struct ct_call){.table = table,
                            .now = (packet->steady_ns + table->clock_offset_ns) >> CT_TICK_SHIFT};
}

DEVICE u64 ct_key_of(struct ct_call call, const struct packet *packet, struct tuple tuple) {
    return tuple_hash(call.table->secret, packet, tuple) | 1;
}

// Returns the status, or 0 unless the tuple has a live entry.
DEVICE u64 ct_look_up(struct ct_call call, const struct packet *packet, struct tuple tuple) {
    u64 status = ct_find(call, ct_key_of(call, packet, tuple)).status;
    return ct_is_live(status, call.now) ? status : 0;
}

DEVICE_CALL u32 ct_state_of_error(struct ct_call call, const struct packet *packet) {
    struct tuple quoted = tuple_of_quoted(packet);
    return quoted.role <= TUPLE_REPLIES && ct_look_up(call, packet, quoted) ? STATE_RELATED
                                                                            : STATE_INVALID;
}

// A fragment may overtake the first, on the wire or among the readers. It then goes by whether its
// two hosts have a connection. No receiver can use it unless the first passes too.
DEVICE_CALL u32 ct_state_of_later_fragment(struct ct_call call, const struct packet *packet) {
    if (fragment_hides_tcp_flags(&packet->headers))
        return STATE_INVALID;
    u64 datagram = ct_look_up(call, packet, tuple_of_datagram(packet));
    if (datagram)
        return ct_flags(datagram) >> CT_DATAGRAM_STATE_SHIFT;
    return ct_look_up(call, packet, tuple_of_addresses(packet)) ? STATE_ESTABLISHED : STATE_NEW;
}

// For a first fragment, once it is forwarded or dropped.
DEVICE_CALL void conntrack_note_datagram(SHARED(const struct stage_context) context,
                                         SHARED(struct packet) packet, u32 state) {
    struct ct_call call = ct_call_of(context, packet);
    ct_remember(call, ct_key_of(call, packet, tuple_of_datagram(packet)),
                CT_BRIEF | state << CT_DATAGRAM_STATE_SHIFT);
}

// For any protocol but TCP.
DEVICE struct ct_step ct_take_datagram(const struct packet *packet, struct tuple tuple,
                                       bool is_known, u32 flags, bool is_reply) {
    if (is_known) {
        u32 next = flags | (is_reply ? CT_REPLIED : flags & CT_REPLIED ? CT_ASSURED : 0);
        return ct_step_of(ct_state_of(flags, is_reply), CT_UPDATE, next, WINDOWS_STAY);
    }
    if (tuple.role == TUPLE_REPLIES)
        return ct_step_ignoring(STATE_INVALID);
    u32 kind = tuple.protocol == PROTOCOL_UDP       ? CT_UDP
               : headers_are_icmp(&packet->headers) ? CT_BRIEF
                                                    : CT_LASTING;
    return ct_step_of(STATE_NEW, CT_CREATE, kind, WINDOWS_STAY);
}

// Returns false if another thread has changed the entry meanwhile. `place` becomes the one that was
// written, or has no slot if that has been left to another thread.
DEVICE bool ct_write(const struct stage_context *context, struct ct_call call,
                     struct ct_place *place, u64 hash, struct ct_step step) {
    u64 key = hash | 1;
    if (place->slot == CT_NO_SLOT)
        *place = ct_choose(call, key);
    if (place->slot == CT_NO_SLOT)
        return true;
    u32 flags = step.flags | (step.change == CT_CREATE && hash & 1 ? CT_SWAPPED : 0);
    u64 time = step.change == CT_REMOVE ? call.now - ct_timeout(flags) : call.now;
    if (!ct_store(call, *place, key, ct_status(key, flags, time)))
        return false;
    u64 *counters = &context->counters[context->program->connection_counters];
    if (step.change == CT_CREATE)
        counter_add(&counters[CONNECTIONS_ADDED], 1);
    if (place->is_others && ct_is_live(place->status, call.now))
        counter_add(
            &counters[CONNECTIONS_EVICTED_UNASSURED + ct_is_precious(ct_flags(place->status))], 1);
    return true;
}

// For ct_state_of_later_fragment. TCP is seldom fragmented, and repeats what is lost.
DEVICE void ct_note_addresses(struct ct_call call, const struct packet *packet, bool has_written) {
    const struct headers *headers = &packet->headers;
    if (headers->protocol == PROTOCOL_TCP ? headers->flags & IS_FRAGMENT : has_written)
        ct_remember(call, ct_key_of(call, packet, tuple_of_addresses(packet)), CT_LASTING);
}

// Returns the packet's state. If it `is_forwarded`, it also changes its connection.
DEVICE u32 ct_follow(const struct stage_context *context, const struct packet *packet,
                     struct tuple tuple, bool is_forwarded) {
    struct ct_call call = ct_call_of(context, packet);
    u64 hash = tuple_hash(call.table->secret, packet, tuple);
    bool is_tcp = tuple.protocol == PROTOCOL_TCP;
    for (;;) {
        struct ct_place place = ct_find(call, hash | 1);
        bool is_known = ct_is_live(place.status, call.now);
        u32 flags = ct_flags(place.status);
        u32 side = (hash & 1) != ((flags & CT_SWAPPED) != 0);
        struct ct_step step = ct_take_datagram(packet, tuple, is_known, flags, side);
        if (is_tcp && is_known) {
            struct tcp_header header = tcp_header_of(packet, side);
            struct tcp_windows windows = tcp_windows_load(&call.table->windows[place.slot]);
            step = tcp_take(flags, &windows, header);
            if (is_forwarded && step.windows == WINDOWS_ADVANCE)
                tcp_windows_advance(&call.table->windows[place.slot], &windows, header);
        } else if (is_tcp) {
            step = tcp_begin(tcp_header_of(packet, 0).control);
        }
        if (!is_forwarded || step.change == CT_IGNORE)
            return step.state;
        bool writes =
            step.change != CT_UPDATE || !ct_is_current(place.status, step.flags, call.now);
        if (writes && !ct_write(context, call, &place, hash, step))
            continue;
        if (windows_begin_anew(step.windows) && place.slot != CT_NO_SLOT)
            tcp_windows_start(&call.table->windows[place.slot], packet, step.windows);
        ct_note_addresses(call, packet, writes);
        if (writes || step.windows != WINDOWS_ADVANCE)
            dev_release_fence(); // before the packet can be answered
        return step.state;
    }
}

// Returns STATE_* bits, or 0 for a packet that is not tracked. One thread calls it.
DEVICE_CALL u32 conntrack_take(SHARED(const struct stage_context) context,
                               SHARED(struct packet) packet, bool is_forwarded) {
    const struct headers *headers = &packet->headers;
    if (!(headers->flags & HAS_PROTOCOL) || headers->defect)
        return STATE_INVALID;
    if (headers->flags & IS_LATER_FRAGMENT)
        return is_forwarded ? 0 : ct_state_of_later_fragment(ct_call_of(context, packet), packet);
    struct tuple tuple = tuple_of(packet->data, headers, packet_readable_end(packet));
    if (tuple.protocol == PROTOCOL_TCP && !tcp_flags_are_valid(headers->tcp_flags))
        tuple.role = TUPLE_IS_INVALID;
    u32 state = tuple.role == TUPLE_IS_UNTRACKED ? 0 : STATE_INVALID;
    if (tuple.role <= TUPLE_REPLIES)
        state = ct_follow(context, packet, tuple, is_forwarded);
    else if (tuple.role == TUPLE_IS_ERROR)
        state = ct_state_of_error(ct_call_of(context, packet), packet);
    if (is_forwarded && headers->flags & IS_FIRST_FRAGMENT)
        conntrack_note_datagram(context, packet, state);
    return state;
}
