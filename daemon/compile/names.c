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
const char *const checksum_status_names[CHECKSUM_END] = {CHECKSUM_STATUSES(X)};
#undef X

#define X(constant, name, reason) name,
const char *const cause_names[CAUSE_COUNT] = {UNDECIDED_CAUSES(X)};
#undef X

#define X(constant, name) name,
const char *const pool_names[POOL_COUNT] = {POOLS(X)};
const char *const reply_names[] = {REPLIES(X) NULL};
const char *const silence_names[] = {SILENCES(X) NULL};
#undef X

const char *protocol_name(u32 protocol) {
    static const char *const names[256] = {
        [1] = "icmp", [2] = "igmp",    [6] = "tcp",   [17] = "udp",   [47] = "gre",   [50] = "esp",
        [51] = "ah",  [58] = "icmpv6", [89] = "ospf", [112] = "vrrp", [132] = "sctp",
    };
    return names[protocol & 0xff];
}
