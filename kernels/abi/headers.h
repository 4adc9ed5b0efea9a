// What the parser finds in a frame. kernels/net/headers.h has the values of `flags`.
#pragma once

#include "gpuwire/device/types.h"

struct headers {
    u32 end;             // of the IP packet; beyond the bytes at hand if a capture cut it
    u16 l3, l4, payload; // offsets in the frame
    u16 flags;
    u16 ethertype; // after the tags
    u16 vlan;      // the outermost ID other than 0, which only carries a priority
    u16 src_port, dst_port;
    u16 tag_bytes; // between the link's header and what `ethertype` names
    u8 tags;       // VLAN tags alone
    u8 ip_version; // 0 unless IP
    u8 protocol;   // after the extension headers
    u8 tcp_flags;
    u8 defect; // an enum reason
};
