// The options of a `respond` stage, and the description of the reply that it has chosen.
#pragma once

#include "kernels/net/ethernet.h"
#include "kernels/net/match.h"
#include "kernels/search/patterns.h"

enum {
    TYPE_ARP = 0x0806,
    ARP_BYTES = 28,
    ARP_SENDER = 8, // a MAC address and an IP address
    ARP_SENDER_IP = 14,
    ARP_TARGET = 18, // likewise
    ARP_TARGET_IP = 24,
    ECHO_BYTES = 8,
    NEIGHBOUR_TARGET = 8,
    NEIGHBOUR_BYTES = 24,
    NEIGHBOUR_OPTION_BYTES = 8, // with a MAC address
    NEIGHBOUR_HOP_LIMIT = 255,
    TCP_OPTION_MSS = 2,
    TCP_MSS_OPTION_BYTES = 4,
    PAGE_MTU = 1500,
};

// X(constant, name in the statistics). The comments say what `reply_detail` holds.
#define REPLIES(X)                                            \
    X(ARP, "arp")             /* the stage's options */       \
    X(NEIGHBOUR, "neighbour") /* the same */                  \
    X(ECHO, "echo")           /* the sum of what it echoes */ \
    X(SYN_ACK, "syn_ack")     /* the cookie */                \
    X(PAGE, "page")           /* a struct response */         \
    X(ERROR, "error")         /* the same */                  \
    X(ACK, "ack")                                             \
    X(FIN, "fin")

// Why a packet for the stage gets no reply.
#define SILENCES(X)                 \
    X(NEEDLESS, "needless")         \
    X(OUT_OF_ORDER, "out_of_order") \
    X(BAD_COOKIE, "bad_cookie")     \
    X(BAD_ADDRESS, "bad_address")   \
    X(FRAGMENT, "fragment")         \
    X(INVALID, "invalid")

#define X(constant, ...) REPLY_##constant,
enum reply_kind { REPLIES(X) REPLY_KIND_COUNT };
#undef X

#define X(constant, ...) SILENCE_##constant,
enum silence_cause { SILENCES(X) SILENCE_COUNT };
#undef X

// Each has its own rate limit, so that a flood of one kind does not stop the other kinds.
enum budget { BUDGET_RESOLUTION, BUDGET_ECHO, BUDGET_SYN, BUDGET_CONNECTION, BUDGET_COUNT };

struct response {
    struct table bytes;
    u32 sum;
};

struct page {
    struct table path;
    u32 whole, head; // offsets of the responses to GET and HEAD
};

// A stage's first pages are these errors. The spec's pages follow.
enum {
    PAGE_BAD_REQUEST,
    PAGE_NOT_FOUND,
    PAGE_BAD_METHOD,
    PAGE_LONG_TARGET,
    PAGE_TOO_BIG,
    ERROR_PAGE_COUNT,
};

struct respond_options {
    u32 ipv4_set, ipv6_set; // each a range_set
    u32 echoes;
    u32 http_port; // 0 for none
    struct table pages;
    u32 rates[BUDGET_COUNT]; // offsets; 0 for no limit
    u32 reply_counters, silence_counters;
    u8 has_mac;
    u8 mac[MAC_BYTES];
};

// A reply, or else a drop for `reason`.
struct answer {
    u32 reason;
    u32 kind; // an enum reply_kind, or with REASON_NO_REPLY an enum silence_cause
    u32 detail;
};

DEVICE struct answer answer_with(enum reply_kind kind, u32 detail) {
    return (struct answer){.reason = REASON_NONE, .kind = (u32)kind, .detail = detail};
}

DEVICE struct answer answer_not(enum silence_cause silence) {
    return (struct answer){.reason = REASON_NO_REPLY, .kind = (u32)silence};
}

DEVICE struct answer answer_drop(enum reason reason) {
    return (struct answer){.reason = (u32)reason};
}

DEVICE u32 ip_header_bytes(u32 ip_version) {
    return ip_version == 4 ? IPV4_BYTES : IPV6_BYTES;
}

// RFC 4862 section 5.4.2: a host that probes for a duplicate address has no source address yet.
DEVICE bool ipv6_source_is_unspecified(const struct packet *packet) {
    u32 source = src_address_offset(&packet->headers);
    return !(frame_u64(packet->data, source) | frame_u64(packet->data, source + 8));
}
