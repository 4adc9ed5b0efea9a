#include "daemon/compile/names.h"

#include "kernels/flow/buffers.h"
#include "kernels/stages/respond/tables.h"

#define X(constant, name, count_name) [VERDICT_##constant] = (name),
const char *const verdict_names[VERDICT_END] = {VERDICTS(X)};
#undef X

#define X(constant, name, count_name) [VERDICT_##constant] = (count_name),
const char *const verdict_count_names[VERDICT_END] = {VERDICTS(X)};
#undef X

#define X(constant, name) [REASON_##constant] = (name),
const char *const reason_names[REASON_END] = {DROP_REASONS(X)};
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
