// The holes in the part of a stream that has passed. Each keeps its edges, the bytes on its two
// sides, so that a literal is found in whichever of its segments arrives last.
//
// A list fills one pool buffer: a header, scratch space for two edges, and then the holes in no
// order, each followed by its two edges.
#pragma once

#include "kernels/flow/buffers.h"
#include "kernels/net/segment.h"

enum edge_side { EDGE_BEFORE, EDGE_AFTER };

// Each out-of-order segment is compared with every hole, so their number is limited.
enum { MOST_HOLES = 256 };

struct hole_list {
    u32 count, capacity;
    u32 edge_bytes; // a multiple of four
};

struct hole {
    struct seq_range range;
    u16 edge_lengths[2];
    u32 open_ended; // the hole stands for all that came before the stream was picked up
};

DEVICE u32 hole_stride(u32 edge_bytes) {
    return sizeof(struct hole) + 2 * edge_bytes;
}

DEVICE u32 holes_bytes(u32 edge_bytes, u32 count) {
    return sizeof(struct hole_list) + 2 * edge_bytes + count * hole_stride(edge_bytes);
}

DEVICE u8 *holes_scratch(struct hole_list *list) {
    return (u8 *)(list + 1);
}

DEVICE struct hole *hole_at(struct hole_list *list, u32 index) {
    return (struct hole *)((u8 *)list + holes_bytes(list->edge_bytes, index));
}

DEVICE u8 *hole_edge_bytes(const struct hole_list *list, const struct hole *hole, u32 side) {
    return (u8 *)(hole + 1) + (size_t)side * list->edge_bytes;
}

DEVICE struct text hole_edge(const struct hole_list *list, const struct hole *hole, u32 side) {
    return text_of(hole_edge_bytes(list, hole, side), hole->edge_lengths[side]);
}

DEVICE struct text text_last(struct text text, u32 most) {
    return text_from(text, text.length - min_u32(text.length, most));
}

DEVICE void hole_set_edge(const struct hole_list *list, struct hole *hole, u32 side,
                          struct text text) {
    text = side == EDGE_BEFORE ? text_last(text, list->edge_bytes)
                               : text_before(text, min_u32(text.length, list->edge_bytes));
    hole->edge_lengths[side] = text_copy(hole_edge_bytes(list, hole, side), text).length;
}

// The list must have room.
DEVICE_CALL struct hole *holes_add(struct hole_list *list, struct seq_range range,
                                   struct text before, struct text after) {
    struct hole *hole = hole_at(list, list->count++);
    hole->range = range;
    hole->open_ended = false;
    hole_set_edge(list, hole, EDGE_BEFORE, before);
    hole_set_edge(list, hole, EDGE_AFTER, after);
    return hole;
}

// The last hole moves into the freed position.
DEVICE_CALL void holes_remove(struct hole_list *list, struct hole *hole) {
    const struct hole *last = hole_at(list, --list->count);
    if (hole != last)
        bytes_copy_run((u8 *)hole, (const u8 *)last, hole_stride(list->edge_bytes));
}

// Joins an edge to the end of the bytes that follow it. The result lies in the scratch space.
DEVICE struct text holes_join(struct hole_list *list, struct text edge, struct text rest) {
    if (!edge.length || rest.length >= list->edge_bytes)
        return text_last(rest, list->edge_bytes);
    text_copy(holes_scratch(list), edge);
    text_copy(holes_scratch(list) + edge.length, rest);
    return text_of(holes_scratch(list), edge.length + rest.length);
}

// Extends an edge of `length` bytes that ends at `end` with the preceding bytes from `known`, up to
// `most` bytes in all. Returns the new length.
DEVICE_CALL u32 edge_grow_backwards(u8 *edge, u32 length, u32 most, u32 end, struct segment known) {
    if (length >= most || !segment_covers(known, end - length - 1))
        return length;
    struct text earlier = text_last(segment_before(known, end - length).text, most - length);
    ROLLED
    for (u32 i = length; i-- > 0;)
        edge[earlier.length + i] = edge[i];
    return length + text_copy(edge, earlier).length;
}

// Extends every short edge that borders on the bytes of `known`.
DEVICE_CALL void holes_grow_edges(struct hole_list *list, struct segment known) {
    for (u32 i = 0; known.text.length && i < list->count; i++) {
        struct hole *hole = hole_at(list, i);
        hole->edge_lengths[EDGE_BEFORE] = edge_grow_backwards(
            hole_edge_bytes(list, hole, EDGE_BEFORE), hole->edge_lengths[EDGE_BEFORE],
            list->edge_bytes, hole->range.begin, known);
        u32 length = hole->edge_lengths[EDGE_AFTER];
        u32 end = hole->range.end;
        if (length == list->edge_bytes || !segment_covers(known, end + length))
            continue;
        struct seq_range wanted = {.begin = end + length, .end = end + list->edge_bytes};
        u8 *edge = hole_edge_bytes(list, hole, EDGE_AFTER);
        hole->edge_lengths[EDGE_AFTER] +=
            text_copy(edge + length, segment_within(known, wanted).text).length;
    }
}

// Fills `part` of a hole, which may shrink, split or remove the hole. `sides` receives the edges
// that the part touches, as copies in the scratch space.
DEVICE_CALL void holes_fill(struct hole_list *list, struct hole *hole, struct segment part,
                            struct segment *sides) {
    struct text none = TEXT("");
    bool at_begin = part.seq == hole->range.begin;
    bool at_end = segment_end(part) == hole->range.end;
    sides[EDGE_BEFORE].text =
        text_copy(holes_scratch(list), at_begin ? hole_edge(list, hole, EDGE_BEFORE) : none);
    sides[EDGE_BEFORE].seq = part.seq - sides[EDGE_BEFORE].text.length;
    sides[EDGE_AFTER].text = text_copy(holes_scratch(list) + list->edge_bytes,
                                       at_end ? hole_edge(list, hole, EDGE_AFTER) : none);
    sides[EDGE_AFTER].seq = segment_end(part);

    struct seq_range upper = {.begin = segment_end(part), .end = hole->range.end};
    if (at_begin && at_end) {
        holes_remove(list, hole);
    } else if (at_begin) {
        hole->range = upper;
        hole->edge_lengths[EDGE_BEFORE] = 0;
    } else {
        if (!at_end)
            holes_add(list, upper, none, hole_edge(list, hole, EDGE_AFTER));
        hole->range.end = part.seq;
        hole->edge_lengths[EDGE_AFTER] = 0;
    }
}
