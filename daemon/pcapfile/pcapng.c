// The blocks of a pcapng file (draft-ietf-opsawg-pcapng). Kinds that hold no packet are skipped.
#include <string.h>

#include "daemon/base/threads.h"
#include "daemon/pcapfile/formats.h"

enum { BLOCK_FRAMING_BYTES = 12, MAX_INTERFACES = 65536 };

struct interface {
    u32 link_type;
    u32 snap_length;
    u8 resolution; // the exponent of 10, or with the top bit set of 2
    u64 offset_s;
};

struct block {
    u32 type;
    const u8 *body;
    u32 length; // of the body
};

static u64 capture_u64(const struct capture_reader *reader, const u8 *bytes) {
    u64 value;
    memcpy(&value, bytes, sizeof value);
    return reader->swapped ? __builtin_bswap64(value) : value;
}

static u64 time_in_ns(const struct interface *interface, u64 ticks) {
    __extension__ unsigned __int128 ns = ticks;
    ns *= NS_PER_S;
    if (interface->resolution & 0x80)
        ns >>= interface->resolution & 0x7f;
    else
        for (u32 i = 0; i < interface->resolution; i++)
            ns /= 10;
    return (u64)ns + interface->offset_s * NS_PER_S;
}

static bool add_interface(struct capture_reader *reader, struct block block) {
    if (block.length < 8 || VECTOR_COUNT(&reader->interfaces, struct interface) == MAX_INTERFACES)
        return false;
    struct interface interface = {.link_type = capture_u16(reader, block.body),
                                  .snap_length = capture_u32(reader, block.body + 4),
                                  .resolution = 6};
    for (u32 at = 8; at + 4 <= block.length;) {
        u32 code = capture_u16(reader, block.body + at);
        u32 length = capture_u16(reader, block.body + at + 2);
        at += 4;
        if (code == 0 || at + length > block.length)
            break;
        if (code == PCAPNG_TIME_RESOLUTION && length == 1)
            interface.resolution = block.body[at];
        if (code == PCAPNG_TIME_OFFSET && length == 8)
            interface.offset_s = capture_u64(reader, block.body + at);
        at += round_up(length, 4);
    }
    vector_append(&reader->interfaces, &interface, sizeof interface);
    return true;
}

static enum capture_result read_packet(struct capture_reader *reader, struct block block,
                                       struct frame *frame, struct error *error) {
    bool simple = block.type == PCAPNG_SIMPLE_PACKET;
    u32 header_bytes = simple ? 4 : 20;
    if (block.length < header_bytes)
        return capture_damaged(reader, "a packet block is too short", error);
    u32 index = 0;
    if (!simple)
        index = (block.type == PCAPNG_PACKET ? capture_u32 : capture_u16)(reader, block.body);
    if (index >= VECTOR_COUNT(&reader->interfaces, struct interface))
        return capture_damaged(reader, "a packet names an interface that is not described", error);
    const struct interface *interface = (struct interface *)reader->interfaces.data + index;

    *frame = (struct frame){.bytes = block.body + header_bytes};
    frame->origin.wire_length = capture_u32(reader, block.body + header_bytes - 4);
    if (simple) {
        u32 snap_length = interface->snap_length ? interface->snap_length : ~0U;
        frame->length = min_u32(frame->origin.wire_length, snap_length);
    } else {
        u64 ticks =
            (u64)capture_u32(reader, block.body + 4) << 32 | capture_u32(reader, block.body + 8);
        frame->origin.time_ns = time_in_ns(interface, ticks);
        frame->length = capture_u32(reader, block.body + 12);
    }
    if (frame->length > block.length - header_bytes)
        return capture_damaged(reader, "a packet is longer than its block", error);
    if (frame->length > MAX_FRAME_BYTES)
        return capture_too_long(reader, frame->length, error);
    return capture_deliver(reader, frame, interface->link_type, error);
}

static bool begin_section(struct capture_reader *reader, const u8 *start) {
    if (capture_u32(reader, start + 8) != PCAPNG_BYTE_ORDER)
        reader->swapped = !reader->swapped;
    reader->interfaces.length = 0;
    return capture_u32(reader, start + 8) == PCAPNG_BYTE_ORDER;
}

// Brings in a whole block whose length is known. Returns CAPTURE_FRAME on success.
static enum capture_result load_block(struct capture_reader *reader, u32 total, struct block *block,
                                      struct error *error) {
    if (total > INPUT_MAX_PEEK)
        return capture_too_long(reader, total, error);
    const u8 *start = input_peek(reader->input, total);
    if (!start)
        return capture_cut_off(reader, error);
    *block = (struct block){.type = capture_u32(reader, start),
                            .body = start + 8,
                            .length = total - BLOCK_FRAMING_BYTES};
    if (capture_u32(reader, start + total - 4) != total)
        return capture_damaged(reader, "a block's two lengths differ", error);
    return CAPTURE_FRAME;
}

enum capture_result pcapng_next(struct capture_reader *reader, struct frame *frame,
                                struct error *error) {
    for (const u8 *start; (start = input_peek(reader->input, BLOCK_FRAMING_BYTES));) {
        u32 type = capture_u32(reader, start);
        if (type == PCAPNG_SECTION && !begin_section(reader, start))
            return capture_damaged(reader, "a section has no byte-order mark", error);
        u32 total = capture_u32(reader, start + 4);
        if (total < BLOCK_FRAMING_BYTES || total % 4)
            return capture_damaged(reader, "a block has an impossible length", error);

        bool packet =
            type == PCAPNG_PACKET || type == PCAPNG_OLD_PACKET || type == PCAPNG_SIMPLE_PACKET;
        struct block block = {0};
        if ((packet || type == PCAPNG_INTERFACE) &&
            load_block(reader, total, &block, error) != CAPTURE_FRAME)
            return CAPTURE_FAILED;
        if (packet) {
            reader->held_bytes = total;
            return read_packet(reader, block, frame, error);
        }
        if (type == PCAPNG_INTERFACE && !add_interface(reader, block))
            return capture_damaged(reader, "an interface block cannot be used", error);
        if (!input_skip(reader->input, total))
            return capture_cut_off(reader, error);
    }
    return input_at_end(reader->input) ? CAPTURE_END : capture_cut_off(reader, error);
}
