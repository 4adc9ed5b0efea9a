#include "tests/mlx5/model/packet.h"

enum { TAG_CUSTOMER = 0x8100, TAG_SERVICE = 0x88a8, TYPE_IPV4 = 0x0800, TYPE_IPV6 = 0x86dd };

static void parse_ipv4(struct packet *packet) {
    const uint8_t *header = packet->bytes + packet->ip;
    uint32_t room = packet->length - packet->ip;
    uint32_t header_bytes = room >= 20 ? (header[0] & 15) * 4 : 0;
    if (header_bytes < 20 || header_bytes > room || header[0] >> 4 != 4)
        return;
    packet->ip_version = 4;
    packet->protocol = header[9];
    packet->is_fragment = get_bytes(header + 6, 2) & 0x3fff;
    packet->has_options = header_bytes > 20;
    packet->transport = packet->ip + header_bytes;
    packet->ip_end = packet->ip + get_bytes(header + 2, 2);
    packet->addresses = header + 12;
    packet->address_bytes = 4;
}

static bool is_extension(uint8_t protocol) {
    return protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING ||
           protocol == IPPROTO_DSTOPTS || protocol == IPPROTO_FRAGMENT;
}

static void step_over_extensions(struct packet *packet) {
    while (is_extension(packet->protocol) && packet->transport + 8 <= packet->length) {
        const uint8_t *header = packet->bytes + packet->transport;
        bool is_fragment_header = packet->protocol == IPPROTO_FRAGMENT;
        packet->has_options = true;
        packet->is_fragment |= is_fragment_header;
        packet->protocol = header[0];
        packet->transport += is_fragment_header ? 8 : 8 + 8 * header[1];
        if (is_fragment_header && get_bytes(header + 2, 2) >> 3 != 0)
            return; // a later fragment holds no more headers
    }
}

static void parse_ipv6(struct packet *packet) {
    const uint8_t *header = packet->bytes + packet->ip;
    if (packet->length - packet->ip < 40 || header[0] >> 4 != 6)
        return;
    packet->ip_version = 6;
    packet->protocol = header[6];
    packet->transport = packet->ip + 40;
    packet->ip_end = packet->transport + get_bytes(header + 4, 2);
    packet->addresses = header + 8;
    packet->address_bytes = 16;
    step_over_extensions(packet);
}

static void parse_ethernet(struct packet *packet) {
    packet->ip = 14;
    packet->ethertype = get_bytes(packet->bytes + 12, 2);
    while ((packet->ethertype == TAG_CUSTOMER || packet->ethertype == TAG_SERVICE) &&
           packet->tags < 2 && packet->ip + 4 <= packet->length) {
        packet->ethertype = get_bytes(packet->bytes + packet->ip + 2, 2);
        packet->ip += 4;
        packet->tags++;
    }
}

void packet_parse(struct packet *packet, uint8_t *bytes, uint32_t length) {
    *packet = (struct packet){.bytes = bytes, .length = length};
    if (length >= 14)
        parse_ethernet(packet);
    if (packet->ethertype == TYPE_IPV4)
        parse_ipv4(packet);
    else if (packet->ethertype == TYPE_IPV6)
        parse_ipv6(packet);
    packet->is_whole = packet->transport <= packet->ip_end && packet->ip_end <= length;
    if (packet->is_fragment || (packet->protocol != IPPROTO_TCP && packet->protocol != IPPROTO_UDP))
        return;
    uint32_t header_end = packet->transport + (packet->protocol == IPPROTO_TCP ? 20 : 8);
    packet->has_ports = header_end <= smaller(length, packet->ip_end);
}

// The ones' complement sum of RFC 1071.
static uint16_t add_words(uint32_t sum, const uint8_t *bytes, uint32_t length) {
    for (uint32_t i = 0; i + 1 < length; i += 2)
        sum += bytes[i] << 8 | bytes[i + 1];
    if (length % 2)
        sum += bytes[length - 1] << 8;
    while (sum > 0xffff)
        sum = (sum & 0xffff) + (sum >> 16);
    return sum;
}

static uint16_t ip_sum(const struct packet *packet) {
    return add_words(0, packet->bytes + packet->ip, packet->transport - packet->ip);
}

static uint16_t transport_sum(const struct packet *packet) {
    uint32_t length = packet->ip_end - packet->transport;
    uint16_t pseudo_header =
        add_words(packet->protocol + length, packet->addresses, 2 * packet->address_bytes);
    return add_words(pseudo_header, packet->bytes + packet->transport, length);
}

static uint8_t *transport_checksum(const struct packet *packet) {
    return packet->bytes + packet->transport + (packet->protocol == IPPROTO_TCP ? 16 : 6);
}

static bool transport_is_good(const struct packet *packet) {
    if (!packet->has_ports || !packet->is_whole)
        return false;
    if (packet->protocol == IPPROTO_UDP && get_bytes(transport_checksum(packet), 2) == 0)
        return packet->ip_version == 4;
    return transport_sum(packet) == 0xffff;
}

static unsigned transport_type(const struct packet *packet) {
    enum { NONE, TCP_WITHOUT_ACK, UDP, TCP_BARE_ACK, TCP_ACK_AND_DATA };
    if (!packet->has_ports)
        return NONE;
    if (packet->protocol == IPPROTO_UDP)
        return UDP;
    const uint8_t *tcp = packet->bytes + packet->transport;
    if (!(tcp[13] & 0x10))
        return TCP_WITHOUT_ACK;
    return packet->transport + (tcp[12] >> 4) * 4 < packet->ip_end ? TCP_ACK_AND_DATA
                                                                   : TCP_BARE_ACK;
}

uint16_t packet_type_bits(const struct packet *packet) {
    enum { LINK_IS_GOOD = 1 << 8 };
    if (!packet->ip_version)
        return LINK_IS_GOOD;
    bool is_ipv4 = packet->ip_version == 4;
    bool ip_is_good = packet->is_whole && (!is_ipv4 || ip_sum(packet) == 0xffff);
    return packet->has_options << 1 | (is_ipv4 ? 2 : 1) << 2 | transport_type(packet) << 4 |
           packet->is_fragment << 7 | LINK_IS_GOOD | ip_is_good << 9 |
           transport_is_good(packet) << 10;
}

void packet_fill_ip_checksum(const struct packet *packet) {
    if (packet->ip_version != 4)
        return;
    uint8_t *field = packet->bytes + packet->ip + 10;
    put_bytes(field, 2, 0);
    put_bytes(field, 2, ~ip_sum(packet));
}

void packet_fill_transport_checksum(const struct packet *packet) {
    if (!packet->has_ports || !packet->is_whole)
        return;
    uint8_t *field = transport_checksum(packet);
    put_bytes(field, 2, 0);
    uint16_t checksum = ~transport_sum(packet);
    put_bytes(field, 2, checksum == 0 && packet->protocol == IPPROTO_UDP ? 0xffff : checksum);
}
