// The parser's state, its checked reads of a frame, and where the IP addresses lie.
#pragma once

#include "kernels/abi/headers.h"
#include "kernels/abi/verdict.h"
#include "kernels/net/access.h"

DEVICE u64 frame_u64(frame_ref frame, u32 offset) {
    return (u64)frame_u32(frame, offset) << 32 | frame_u32(frame, offset + 4);
}

struct parser {
    frame_ref frame;
    u32 at;
    u32 captured; // bytes that can be read
    u32 limit;    // where the enclosing layer ends
    struct headers *headers;
};

// Whether `count` more bytes can be read. Running over the enclosing layer is a defect, but
// running over the snap length, or over the end of a first fragment, is not.
DEVICE bool parser_has(struct parser *parser, u32 count, enum reason defect) {
    if (parser->at + count <= parser->limit)
        return parser->at + count <= parser->captured;
    if (!(parser->headers->flags & IS_FRAGMENT))
        parser->headers->defect = defect;
    return false;
}

DEVICE bool parser_reject(struct parser *parser, enum reason defect) {
    parser->headers->defect = defect;
    return false;
}

DEVICE u32 parser_u8(const struct parser *parser, u32 offset) {
    return frame_u8(parser->frame, parser->at + offset);
}

DEVICE u32 parser_u16(const struct parser *parser, u32 offset) {
    return frame_u16(parser->frame, parser->at + offset);
}

DEVICE u32 address_bytes(const struct headers *headers) {
    return headers->ip_version == 4 ? 4 : 16;
}

DEVICE u32 src_address_offset(const struct headers *headers) {
    return headers->l3 + (headers->ip_version == 4 ? 12 : 8);
}

DEVICE u32 dst_address_offset(const struct headers *headers) {
    return src_address_offset(headers) + address_bytes(headers);
}

// The same for both directions between two hosts, and for all their fragments; 0 unless it is IP.
// The high bits are the best mixed.
DEVICE u32 address_hash(frame_ref frame, const struct headers *headers) {
    u32 sum = 0;
    for (u32 i = 0; headers->flags & HAS_ADDRESSES && i < 2 * address_bytes(headers); i += 4)
        sum += frame_u32(frame, src_address_offset(headers) + i);
    return sum * 0x9e3779b1U;
}
