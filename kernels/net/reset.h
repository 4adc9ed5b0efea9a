// Builds the TCP resets that end a connection, from the packet that was dropped.
#pragma once

#include "kernels/abi/program.h"
#include "kernels/net/build.h"
#include "kernels/net/ethernet.h"
#include "kernels/net/segment.h"

// Which ends may get a reset. None answers a reset (RFC 9293 section 3.5.2) or goes to a group
// address. A dropped SYN leaves the receiver with no connection to end.
DEVICE u32 resets_possible(const struct pipeline *pipeline, const struct packet *packet) {
    const struct headers *headers = &packet->headers;
    if (!packet_is_segment(packet) || headers->tcp_flags & TCP_RST ||
        headers->flags & HAS_UNANSWERABLE_TAG ||
        headers->l3 + IPV6_BYTES + TCP_BYTES > GENERATED_FRAME_BYTES ||
        (packet_is_ethernet(packet) && (packet->data[0] | packet->data[MAC_BYTES]) & 1))
        return 0;
    bool receiver_knows = pipeline->forward && headers->tcp_flags & TCP_ACK;
    return receiver_knows ? RESET_SENDER | RESET_RECEIVER : RESET_SENDER;
}

// A host accepts a reset only with the exact sequence number it expects (RFC 5961 section 3.2).
DEVICE void reset_write_tcp(const struct packet *packet, bool answer, u8 *tcp) {
    const struct headers *headers = &packet->headers;
    u32 acknowledged = headers->tcp_flags & TCP_ACK ? frame_u32(packet->data, headers->l4 + 8) : 0;
    u32 sent_end = packet_data_end_seq(packet) + (headers->tcp_flags & TCP_FIN);
    u32 address_size = 2 * address_bytes(headers);
    bytes_clear(tcp, TCP_BYTES);
    put_be(tcp, answer ? headers->dst_port : headers->src_port, 2);
    put_be(tcp + 2, answer ? headers->src_port : headers->dst_port, 2);
    put_be(tcp + 4, answer ? acknowledged : packet_first_data_seq(packet) + packet->reset_offset,
           4);
    put_be(tcp + 8, answer ? sent_end : acknowledged, 4);
    tcp[12] = TCP_BYTES / 4 << 4;
    tcp[13] = TCP_RST | TCP_ACK;
    u32 sum = sum_header(tcp - address_size, address_size + TCP_BYTES);
    put_be(tcp + 16, ~sum_fold(sum + PROTOCOL_TCP + TCP_BYTES), 2);
}

// Makes `reset` a packet whose frame is in `frame`, which holds GENERATED_FRAME_BYTES. It keeps the
// tags and labels, and the one for the receiver gets the addresses that `forward` would give it.
// Returns the frame's length.
DEVICE u32 reset_build(const struct program *program, const struct packet *packet, u32 target,
                       struct packet *reset, u8 *frame) {
    const struct headers *headers = &packet->headers;
    bool answer = target == RESET_SENDER;
    bytes_copy(frame, packet->data, headers->l3);
    u32 ip_bytes = write_ip_header(packet, answer, TCP_BYTES, frame + headers->l3);
    reset_write_tcp(packet, answer, frame + headers->l3 + ip_bytes);
    *reset = *packet;
    reset->data = frame;
    reset->length = reset->wire_length = headers->l3 + ip_bytes + TCP_BYTES;
    reset->egress = answer ? packet->port : packet->egress;
    write_link_lengths(packet, frame, reset->length);
    struct forward_options back = {.swap_mac = true};
    u32 forward = program->pipelines[packet->pipeline].forward;
    if (packet_is_ethernet(packet))
        forward_rewrite(answer ? &back : PROGRAM_AT(program, struct forward_options, forward),
                        reset);
    return reset->length;
}
