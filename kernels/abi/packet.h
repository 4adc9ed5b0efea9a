// The record that goes with a frame from its receive queue, through the stages, to its send queue.
#pragma once

#include "gpuwire/device/atomics.h"
#include "kernels/abi/headers.h"
#include "kernels/abi/sizes.h"
#include "kernels/abi/verdict.h"

enum { NO_PIPELINE = 0xff };

// In `reply`, for any packet that an rdma stage has decided.
enum { REPLY_RDMA = 0xff };

// In `reply`, for the answers of a dns_filter.
enum { REPLY_NXDOMAIN = 0xfe, REPLY_NODATA = 0xfd };

// Which end of a dropped segment gets a TCP reset.
enum { RESET_SENDER = 1, RESET_RECEIVER = 2 };

// The link layer of a frame. Only capture files have anything but Ethernet.
struct link {
    u16 foreign;   // not Ethernet, so the other fields apply
    u16 type;      // as capture files number it
    u16 bytes;     // of the link's header
    u16 ethertype; // of what follows it
};

// What the taps and the queues want to know of a packet. The low bits are for the actions whose
// rule hits get a note.
enum {
    WATCH_ACTIONS = (2 << ACTION_COUNT) - 1,
    WATCH_NOTES = 1 << 4,
    WATCH_CAPTURES = 1 << 5,
    WATCH_RECORD = 1 << 6, // the sender needs the whole struct packet, even if it has no notes
    WATCH_VALID = 1 << 7,
};

enum { MOST_AUDIT_HITS_LOST = (1 << 12) - 1 };

struct packet {
    u64 buffer;       // where the frame lies in its queue's memory
    u8 *data;         // the bytes that stages work on: the buffer itself, or a copy
    u64 time_ns;      // of arrival, since the epoch
    u64 steady_ns;    // the same by a clock that never steps back, for flows and rates
    u64 send_time_ns; // 0 for at once; ignored unless the NIC schedules sends
    u32 length;
    u32 wire_length; // greater than `length` if a capture cut the frame
    union {
        u32 seq;       // of a TCP segment, since an owner is slow to read its frame
        u32 reply_psn; // of an rdma stage's ACK
    };
    u32 changed_end; // of the bytes to write back
    union {
        u32 scratch;      // offset of `length` bytes that stages may use
        u32 reply_detail; // once the verdict is to respond; see respond/tables.h
    };
    u32 last_note;
    u32 note_count : 20;
    u32 audit_hits_lost : 12; // for want of room for their notes
    struct headers headers;
    struct link link;
    struct outcome outcome;
    struct outcome would; // the first decision that a dry run held back
    u8 port, egress, pipeline;
    u8 ip_checksum : 4, l4_checksum : 4;
    bool copied : 1; // a copy was sent, so the buffer is free
    bool notes_lost : 1;
    u8 captures_lost : 6;
    u8 watched;         // WATCH_* bits
    u8 timed_queue : 4; // in which a copy waits, counted from 1; 0 for none
    u8 resets : 4;      // RESET_* bits: first those wanted, later those sent
    u8 reply;           // an enum reply_kind
    union {
        u16 changed_begin; // of the bytes to write back, or before them
        u16 staged_sum;    // until a byte has changed, or 0; see batch/staging.h
    };
    union {
        u16 reset_offset; // of the first byte that the receiver lacks
        u16 rdma_result;  // with REPLY_RDMA, an enum gw_rdma_result
        u16 datagram;     // see kernels/flow/view.h
    };
    u32 note_arena;   // see struct note_arenas
    u32 last_capture; // the offset of the end of its last struct capture_note, or 0
};

ASSERT_SPREAD_OVER_BANKS(struct packet);

// What a capture file, or a plain queue's host end, knows of a frame beyond its descriptor.
struct capture_metadata {
    u64 time_ns;
    u32 wire_length;
    struct link link;
    u64 send_time_ns;
    u64 steady_ns;
};
