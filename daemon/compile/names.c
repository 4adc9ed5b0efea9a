#include "daemon/compile/names.h"

#include <stdio.h>
#include <string.h>

#include "daemon/base/words.h"
#include "kernels/flow/buffers.h"
#include "kernels/stages/respond/tables.h"

#define X(constant, name, count_name) [VERDICT_##constant] = (name),
const char *const verdict_names[VERDICT_END + 1] = {VERDICTS(X)};
#undef X

#define X(constant, name, count_name) [VERDICT_##constant] = (count_name),
const char *const verdict_count_names[VERDICT_END] = {VERDICTS(X)};
#undef X

#define X(constant, name) [REASON_##constant] = (name),
const char *const reason_names[REASON_END + 1] = {DROP_REASONS(X)};
#undef X

#define X(constant, name) [CHECKSUM_##constant] = (name),
const char *const checksum_status_names[CHECKSUM_END + 1] = {CHECKSUM_STATUSES(X)};
#undef X

#define X(constant, name, reason) name,
const char *const cause_names[CAUSE_COUNT + 1] = {UNDECIDED_CAUSES(X)};
#undef X

#define X(constant, name) name,
const char *const pool_names[POOL_COUNT] = {POOLS(X)};
const char *const reply_names[] = {REPLIES(X) NULL};
const char *const silence_names[] = {SILENCES(X) NULL};
#undef X

const char *const protocol_names[] = {"icmp", "igmp",   "tcp",  "udp",  "gre",  "esp",
                                      "ah",   "icmpv6", "ospf", "vrrp", "sctp", NULL};
const u32 protocol_numbers[] = {1, 2, 6, 17, 47, 50, 51, 58, 89, 112, 132};
_Static_assert(sizeof protocol_numbers / sizeof(u32) + 1 == sizeof protocol_names / sizeof(char *),
               "each name has its number");

const char *protocol_name(u32 protocol) {
    for (u32 i = 0; protocol_names[i]; i++)
        if (protocol_numbers[i] == (protocol & 0xff))
            return protocol_names[i];
    return NULL;
}

// X(name, ICMP, ICMPv6)
#define ICMP_TYPES(X)                               \
    X("echo_request", 8, 128)                       \
    X("echo_reply", 0, 129)                         \
    X("destination_unreachable", 3, 1)              \
    X("packet_too_big", NO_ICMP_TYPE, 2)            \
    X("time_exceeded", 11, 3)                       \
    X("parameter_problem", 12, 4)                   \
    X("redirect", 5, 137)                           \
    X("router_solicitation", 10, 133)               \
    X("router_advertisement", 9, 134)               \
    X("neighbour_solicitation", NO_ICMP_TYPE, 135)  \
    X("neighbour_advertisement", NO_ICMP_TYPE, 136) \
    X("mld_query", NO_ICMP_TYPE, 130)               \
    X("mld_report", NO_ICMP_TYPE, 131)              \
    X("mld_done", NO_ICMP_TYPE, 132)                \
    X("mld2_report", NO_ICMP_TYPE, 143)             \
    X("source_quench", 4, NO_ICMP_TYPE)             \
    X("timestamp_request", 13, NO_ICMP_TYPE)        \
    X("timestamp_reply", 14, NO_ICMP_TYPE)

#define X(name, ipv4, ipv6) name,
const char *const icmp_type_names[] = {ICMP_TYPES(X) NULL};
#undef X

#define X(name, icmp, icmpv6) {.ipv4 = (icmp), .ipv6 = (icmpv6)},
static const struct icmp_type icmp_types[] = {ICMP_TYPES(X)};
#undef X

const struct icmp_type *icmp_type_named(const char *text) {
    static const char american[] = "neighbor";
    char name[64];
    if (strncasecmp(text, american, strlen(american)) == 0)
        snprintf(name, sizeof name, "neighbour%s", text + strlen(american));
    else
        snprintf(name, sizeof name, "%s", text);
    for (char *hyphen = name; (hyphen = strchr(hyphen, '-'));)
        *hyphen = '_';
    int index = word_index(name, icmp_type_names);
    return index < 0 ? NULL : &icmp_types[index];
}
