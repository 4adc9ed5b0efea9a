// A frame as capture files hold it.
#pragma once

#include "daemon/base/words.h"
#include "kernels/net/packet.h"

enum { LINK_TYPE_ETHERNET = 1 };

#define PCAP_MAGIC_MICROSECONDS 0xa1b2c3d4U
#define PCAP_MAGIC_NANOSECONDS 0xa1b23c4dU
#define PCAPNG_BYTE_ORDER 0x1a2b3c4dU

enum pcapng_block {
    PCAPNG_INTERFACE = 1,
    PCAPNG_OLD_PACKET = 2,
    PCAPNG_SIMPLE_PACKET = 3,
    PCAPNG_PACKET = 6,
    PCAPNG_SECTION = 0x0a0d0d0a,
};

enum { PCAPNG_TIME_RESOLUTION = 9, PCAPNG_TIME_OFFSET = 14 };

struct frame {
    const u8 *bytes;
    u32 length;
    struct capture_metadata origin;
};

// Finds what follows the link header. Fails for a link type that gpuwire cannot read.
bool frame_set_link(struct frame *frame, u32 link_type);

// As in "IEEE802_11 (802.11)".
struct phrase link_type_name(u32 link_type);

u32 frame_link_type(const struct frame *frame);

struct headers frame_headers(const struct frame *frame);
