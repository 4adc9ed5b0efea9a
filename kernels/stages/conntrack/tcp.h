// Follows a TCP connection from between its ends, after Guido van Rooij's "Real Stateful TCP Packet
// Filtering in IP Filter".
//
// Segments that one end sends in a row may be seen in any order. So a segment is checked only
// against what the other end has sent, acknowledged and offered, which has passed here before this
// end could react to it. And what a segment changes only ever rises.
#pragma once

#include "kernels/net/segment.h"
#include "kernels/stages/conntrack/table.h"

enum windows_change {
    WINDOWS_STAY,
    WINDOWS_FORGET,
    WINDOWS_OPEN,
    WINDOWS_NOTE_SYN,
    WINDOWS_ANSWER,
    WINDOWS_ANSWER_ANEW, // the noted SYN
    WINDOWS_ADVANCE,
};

DEVICE bool windows_begin_anew(u32 change) {
    return change != WINDOWS_STAY && change != WINDOWS_ADVANCE;
}

struct tcp_header {
    u32 seq, end, ack;
    u32 window;  // unscaled
    u32 control; // of the flags, only SYN, ACK, FIN and RST
    u32 side;
};

enum { TCP_SYN_ACK = TCP_SYN | TCP_ACK, WIDEST_UNSCALED = 0xffff, OFFERED_SCALE_SHIFT = 16 };

DEVICE bool tcp_flags_are_valid(u32 flags) {
    u32 control = flags & (TCP_SYN | TCP_FIN | TCP_RST);
    if (flags & TCP_URG && (control & TCP_RST || (flags & TCP_SYN_ACK) == TCP_SYN_ACK))
        return false;
    return control == TCP_SYN || control == TCP_RST || (!(control & ~TCP_FIN) && flags & TCP_ACK);
}

// A first fragment does not say where its segment ends, so it counts as the longest.
DEVICE struct tcp_header tcp_header_of(const struct packet *packet, u32 side) {
    const struct headers *headers = &packet->headers;
    u32 length = headers->flags & IS_FRAGMENT ? 0xffff : headers->end - headers->payload;
    return (struct tcp_header){
        .seq = packet_seq(packet),
        .end = packet_first_data_seq(packet) + length + (headers->tcp_flags & TCP_FIN),
        .ack = frame_u32(packet->data, headers->l4 + 8),
        .window = frame_u16(packet->data, headers->l4 + 14),
        .control = (u32)(headers->tcp_flags & (TCP_SYN | TCP_ACK | TCP_FIN | TCP_RST)),
        .side = side};
}

// One more than the shift in a SYN's Window Scale option (RFC 7323 section 2.2), or 0.
DEVICE u32 tcp_offered_scale(const struct packet *packet) {
    enum { END = 0, NO_OPERATION = 1, WINDOW_SCALE = 3, OPTION_BYTES = 3, MOST_SHIFT = 14 };
    const u8 *frame = packet->data;
    u32 end = min_u32(packet->headers.payload, min_u32(packet->headers.end, packet->length));
    ROLLED
    for (u32 at = packet->headers.l4 + TCP_BYTES; at + OPTION_BYTES <= end && frame[at] != END;) {
        if (frame[at] == WINDOW_SCALE && frame[at + 1] == OPTION_BYTES)
            return min_u32(frame[at + 2], MOST_SHIFT) + 1;
        at += frame[at] == NO_OPERATION ? 1 : max_u32(frame[at + 1], 2);
    }
    return 0;
}

DEVICE struct ct_step ct_step_of(u32 state, u32 change, u32 flags, u32 windows) {
    return (struct ct_step){.state = state, .change = change, .flags = flags, .windows = windows};
}

DEVICE struct ct_step ct_step_ignoring(u32 state) {
    return ct_step_of(state, CT_IGNORE, 0, WINDOWS_STAY);
}

// For a segment without a connection. An ACK may belong to one that began before the tracking did.
DEVICE struct ct_step tcp_begin(u32 control) {
    if (control == TCP_SYN)
        return ct_step_of(STATE_NEW, CT_CREATE, CT_TCP | CT_OPENED, WINDOWS_OPEN);
    return control == TCP_ACK ? ct_step_of(STATE_NEW, CT_CREATE, CT_TCP, WINDOWS_FORGET)
                              : ct_step_ignoring(STATE_INVALID);
}

DEVICE bool tcp_awaits_answer(u32 flags) {
    return (flags & (CT_OPENED | CT_ANSWERED)) == CT_OPENED;
}

// Whether the segment acknowledges the SYN that opened the connection, with any of its data.
DEVICE bool tcp_acks_first_syn(const struct tcp_windows *windows, struct tcp_header header) {
    return !windows->widest[0] ||
           header.ack - windows->syn_seq - 1 < windows->sides[0].end - windows->syn_seq;
}

DEVICE bool tcp_acks_noted_syn(u32 flags, const struct tcp_windows *windows,
                               struct tcp_header header) {
    enum { MOST_SYN_DATA = 1460 };
    return flags & CT_REOPENING && header.side && header.control & TCP_ACK &&
           header.ack - windows->syn_seq - 1 <= MOST_SYN_DATA;
}

// Anyone can forge a SYN, so one for an open connection changes it only once it is answered.
DEVICE struct ct_step tcp_take_syn(u32 flags, const struct tcp_windows *windows,
                                   struct tcp_header header) {
    if (flags & CT_CLOSED || (flags & (CT_RESET | CT_DOUBTED)) == CT_RESET)
        return tcp_begin(TCP_SYN);
    if (header.side && tcp_awaits_answer(flags))
        return ct_step_of(STATE_ESTABLISHED, CT_UPDATE,
                          flags | CT_REPLIED | CT_ANSWERED | CT_SIMULTANEOUS, WINDOWS_ANSWER);
    if (header.side)
        return ct_step_ignoring(flags & CT_SIMULTANEOUS ? STATE_ESTABLISHED : STATE_INVALID);
    if (header.seq == windows->syn_seq && windows->widest[0])
        return ct_step_ignoring(ct_state_of(flags, false));
    if (!(flags & CT_REPLIED) || tcp_awaits_answer(flags))
        return tcp_begin(TCP_SYN);
    return ct_step_of(STATE_ESTABLISHED, CT_UPDATE, flags | CT_REOPENING, WINDOWS_NOTE_SYN);
}

DEVICE struct ct_step tcp_take_syn_ack(u32 flags, const struct tcp_windows *windows,
                                       struct tcp_header header) {
    const u32 answered = CT_OPENED | CT_REPLIED | CT_ANSWERED;
    if (!header.side)
        return ct_step_ignoring(flags & CT_SIMULTANEOUS ? STATE_ESTABLISHED : STATE_INVALID);
    if (tcp_acks_noted_syn(flags, windows, header))
        return ct_step_of(STATE_ESTABLISHED, CT_UPDATE, (flags & CT_SWAPPED) | answered,
                          WINDOWS_ANSWER_ANEW);
    bool fits =
        (flags & (CT_OPENED | CT_ASSURED)) == CT_OPENED && tcp_acks_first_syn(windows, header);
    if (!fits)
        return ct_step_ignoring(tcp_awaits_answer(flags) ? STATE_INVALID : STATE_ESTABLISHED);
    // A server that uses SYN cookies answers a repeated SYN with another sequence number.
    bool repeats = flags & CT_ANSWERED && header.seq + 1 == windows->sides[1].acked;
    return ct_step_of(STATE_ESTABLISHED, CT_UPDATE, flags | answered,
                      repeats ? WINDOWS_STAY : WINDOWS_ANSWER);
}

DEVICE struct ct_step tcp_reset(u32 flags, u32 side, bool is_sure) {
    is_sure |= (flags & (CT_RESET | CT_DOUBTED)) == CT_RESET;
    return ct_step_of(ct_state_of(flags, side), flags & CT_REPLIED ? CT_UPDATE : CT_REMOVE,
                      (flags & ~CT_DOUBTED) | CT_RESET | (is_sure ? 0 : CT_DOUBTED), WINDOWS_STAY);
}

// A server that still has an older connection on these ports answers the SYN with a plain ACK, and
// the client then resets that one (RFC 9293 section 3.5.1).
DEVICE struct ct_step tcp_take_unanswered(u32 flags, const struct tcp_windows *windows,
                                          struct tcp_header header) {
    if (header.side && header.control == TCP_ACK)
        return ct_step_of(STATE_ESTABLISHED, CT_UPDATE, flags | CT_REPLIED, WINDOWS_STAY);
    if (header.side && header.control == TCP_RST)
        return ct_step_ignoring(STATE_ESTABLISHED);
    if (header.control & TCP_RST && (!header.side || tcp_acks_first_syn(windows, header)))
        return tcp_reset(flags, header.side, true);
    return ct_step_ignoring(STATE_INVALID);
}

// The windows as one end sees them.
struct tcp_ends {
    u32 end, acked, widest;
    u32 peer_end, peer_acked, peer_widest;
};

// A variable index would move the windows from a GPU's registers to its stack.
DEVICE struct tcp_ends tcp_ends_of(const struct tcp_windows *windows, bool side) {
    return (struct tcp_ends){.end = side ? windows->sides[1].end : windows->sides[0].end,
                             .acked = side ? windows->sides[1].acked : windows->sides[0].acked,
                             .widest = side ? windows->widest[1] : windows->widest[0],
                             .peer_end = side ? windows->sides[0].end : windows->sides[1].end,
                             .peer_acked = side ? windows->sides[0].acked : windows->sides[1].acked,
                             .peer_widest = side ? windows->widest[0] : windows->widest[1]};
}

// A retransmission or an old ACK may lag by a window. A reset may not, unless it can have crossed a
// FIN. Some senders overshoot the window and are acknowledged, so data may lead by another.
DEVICE bool tcp_is_in_window(u32 flags, struct tcp_ends ends, struct tcp_header header) {
    bool resets = header.control & TCP_RST;
    u32 lag = resets && !(flags & (CT_BOTH_FINS | CT_RESET))
                  ? 0
                  : max_u32(ends.peer_widest, WIDEST_UNSCALED) + (header.end - header.seq);
    u32 ack_lag = ends.peer_end - ends.peer_acked + max_u32(ends.widest, WIDEST_UNSCALED);
    u32 lead = resets ? ends.peer_widest : 2 * ends.peer_widest;
    return header.seq - (ends.acked - lag) <= lag + lead &&
           (resets || ends.peer_end - header.ack <= ack_lag);
}

DEVICE struct ct_step tcp_take_other(u32 flags, const struct tcp_windows *windows,
                                     struct tcp_header header) {
    struct tcp_ends ends = tcp_ends_of(windows, header.side);
    bool checks = ends.widest && ends.peer_widest;
    if (header.control & TCP_RST && tcp_acks_noted_syn(flags, windows, header))
        return tcp_reset(flags, header.side, true);
    if (checks && !tcp_is_in_window(flags, ends, header))
        return ct_step_ignoring(STATE_INVALID);
    // A receiver answers any other reset in its window with an ACK (RFC 5961 section 3.2).
    if (header.control & TCP_RST)
        return tcp_reset(flags, header.side,
                         flags & CT_BOTH_FINS ||
                             (checks && (header.seq == ends.end || header.seq == ends.acked)));

    u32 next = flags & CT_DOUBTED ? flags & ~(CT_RESET | CT_DOUBTED) : flags;
    next |= header.side ? CT_REPLIED : 0;
    if (flags & CT_OPENED ? !header.side && (!checks || !seq_before(header.ack, ends.peer_acked))
                          : next & CT_REPLIED)
        next |= CT_ASSURED;
    if (header.control & TCP_FIN)
        next |= CT_FIN << header.side;
    else if ((flags & CT_BOTH_FINS) == CT_BOTH_FINS)
        next |= CT_CLOSED;
    return ct_step_of(ct_state_of(flags, header.side), CT_UPDATE, next,
                      checks ? WINDOWS_ADVANCE : WINDOWS_STAY);
}

DEVICE struct ct_step tcp_take(u32 flags, const struct tcp_windows *windows,
                               struct tcp_header header) {
    if (header.control == TCP_SYN)
        return tcp_take_syn(flags, windows, header);
    if (header.control == TCP_SYN_ACK)
        return tcp_take_syn_ack(flags, windows, header);
    return tcp_awaits_answer(flags) ? tcp_take_unanswered(flags, windows, header)
                                    : tcp_take_other(flags, windows, header);
}

DEVICE struct tcp_windows tcp_windows_load(const struct tcp_windows *shared) {
    struct vec16 halves[] = {dev_load_vec16((const u64 *)shared),
                             dev_load_vec16((const u64 *)shared + 2)};
    struct tcp_windows windows;
    bytes_copy(&windows, halves, sizeof windows);
    return windows;
}

// `seen` is what the word was last seen to hold.
DEVICE void seq_raise(u32 *word, u32 seen, u32 value) {
    while (seq_before(seen, value) && !dev_cas(word, seen, value))
        seen = dev_load(word);
}

DEVICE void tcp_windows_advance(struct tcp_windows *shared, const struct tcp_windows *seen,
                                struct tcp_header header) {
    struct tcp_ends ends = tcp_ends_of(seen, header.side);
    u32 shift = (u8)(seen->scales >> 8 * header.side);
    seq_raise(&shared->sides[header.side].end, ends.end, header.end);
    seq_raise(&shared->sides[!header.side].acked, ends.peer_acked, header.ack);
    seq_raise(&shared->widest[header.side], ends.widest, header.window << shift);
}

// For the changes that a handshake makes, or its lack.
DEVICE_CALL void tcp_windows_start(struct tcp_windows *shared, const struct packet *packet,
                                   u32 change) {
    struct tcp_header header = tcp_header_of(packet, 0);
    u32 offered = tcp_offered_scale(packet);
    u32 scales = dev_load(&shared->scales);
    if (change == WINDOWS_OPEN || change == WINDOWS_NOTE_SYN) {
        dev_store(&shared->syn_seq, header.seq);
        dev_store(&shared->scales, (u16)scales | offered << OFFERED_SCALE_SHIFT);
    }
    if (change == WINDOWS_NOTE_SYN)
        return;
    u32 side = change >= WINDOWS_ANSWER;
    dev_store(&shared->sides[side].end, header.end);
    dev_store(&shared->sides[side].acked, header.seq + 1);
    dev_store(&shared->widest[side], change == WINDOWS_FORGET ? 0 : max_u32(header.window, 1));
    if (!side) {
        dev_store(&shared->widest[1], 0);
        return;
    }
    // Both ends scale, or neither does.
    u32 first = scales >> OFFERED_SCALE_SHIFT;
    dev_store(&shared->scales, first << OFFERED_SCALE_SHIFT |
                                   (first && offered ? (offered - 1) << 8 | (first - 1) : 0));
    if (change == WINDOWS_ANSWER_ANEW) {
        dev_store(&shared->sides[0].end, header.ack);
        dev_store(&shared->widest[0], WIDEST_UNSCALED);
    }
    if (header.control & TCP_ACK)
        dev_store(&shared->sides[0].acked, header.ack);
}
