// What the data plane tells the host about a packet: an event, and the notes that stages attached
// to it. An event needs nothing from the frame, whose buffer may be in use again when it is read.
#pragma once

#include "kernels/abi/packet.h"

enum { NOTE_FIELDS = 3, NOTE_FIELD_MAX_BYTES = 2048 };

enum note_kind {
    NOTE_NONE,
    NOTE_HTTP_REQUEST, // method, host, URI
    NOTE_SERVER_NAME,  // of a ClientHello, which may have none
    NOTE_DNS_QUERY,    // the name; the type in two bytes, big-endian; the message's ID and flags
    NOTE_RULE_HIT,     // a struct rule_hit

    // Details for the audit log, which are left out if room is short.
    NOTE_CAUSE,        // a struct cause_note
    NOTE_HTTP_HEAD,    // follows its request: the version, and the header lines in two pieces
    NOTE_LATE_MESSAGE, // the message before it has been noted after the hit that dropped it
    NOTE_SEARCHED,     // follows a content_filter's hits: the next pieces of what it has searched
};

// In `program.noted_details`.
enum { DETAIL_HTTP_HEADS = 1, DETAIL_SEARCHED = 2 };

// The table that a cause's number belongs to.
enum cause_table { CAUSES_UNDECIDED, CAUSES_SILENCE };

// Why a stage has dropped the packet, or would have, where its reason leaves that open.
struct cause_note {
    u8 stage;
    u8 reason;
    u8 table;
    u8 cause;
};

enum { NOTE_FIELD_ABSENT = 0xffff };

// Followed by the bytes of its fields, and padded to whole vec16s.
struct note {
    u32 previous; // the packet's note before this one
    u16 kind;
    u16 lengths[NOTE_FIELDS];
};

struct rule_hit {
    u32 id;
    u16 rule; // from 1, like the stage
    u8 stage;
    u8 action;
    u8 enforced;
    u8 audited;
};

// Follows the vec16s of a frame that a `capture` stage has copied.
struct __attribute__((aligned(16))) capture_note {
    u32 previous; // see packet.last_capture
    u32 file;
    u32 frame_bytes;
    u32 skew; // of the frame within its first vec16
};

struct event {
    struct packet packet;
    u8 src[16], dst[16];
    struct tunnel tunnel; // the innermost; the rest is valid only if it has a kind
    struct headers inner;
    u8 inner_src[16], inner_dst[16];
};

DEVICE bool note_is_message(u32 kind) {
    return kind >= NOTE_HTTP_REQUEST && kind <= NOTE_DNS_QUERY;
}

// A dry run's hit of a rule is logged as that hit alone.
DEVICE bool packet_would_drop_without_rule(const struct packet *packet) {
    return packet->would.verdict == VERDICT_DROP && packet->would.reason != REASON_RULE;
}

DEVICE u32 note_vectors(const struct note *note) {
    u32 bytes = sizeof *note;
    for (u32 i = 0; i < NOTE_FIELDS; i++)
        bytes += note->lengths[i] == NOTE_FIELD_ABSENT ? 0 : note->lengths[i];
    return vec16_count(bytes);
}
