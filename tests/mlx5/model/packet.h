// The hardware's view of a frame: its parser and checksum engines.
#pragma once

#include "tests/mlx5/model/model.h"

#include <netinet/in.h>

#pragma GCC visibility push(hidden)

struct packet {
    uint8_t *bytes;
    uint32_t length;
    uint8_t tags, ip_version, protocol;
    uint16_t ethertype; // the one after the tags
    bool is_fragment, has_options, has_ports;
    bool is_whole;                  // as long as its IP header says
    uint32_t ip, transport, ip_end; // offsets
    const uint8_t *addresses;       // the source and then the destination
    unsigned address_bytes;
};

void packet_parse(struct packet *packet, uint8_t *bytes, uint32_t length);

// The hdr_type_etc field of a CQE.
uint16_t packet_type_bits(const struct packet *packet);

// These leave a frame without such a header alone.
void packet_fill_ip_checksum(const struct packet *packet);
void packet_fill_transport_checksum(const struct packet *packet);

#pragma GCC visibility pop
