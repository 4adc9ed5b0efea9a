// Rules on the `match` keys alone. A rule with a rate matches only the packets that exceed it.
#pragma once

#include "kernels/net/neighbours.h"
#include "kernels/rules/filter.h"

// An ACL decides on each packet by itself, so it never blocks a connection.
DEVICE_CALL void acl_match(struct stage_call call) {
    struct rule_scan scan = rule_scan_start(&call, false);
    call.flow = NULL;
    const struct packet *packet = call.packet;
    bool hides_flags = fragment_hides_tcp_flags(&packet->headers);
    struct candidates found = rules_before_first();
    for (u32 i; !scan.rule && rules_next(&found, &call, NULL, hides_flags, &i);) {
        const struct rule *rule = filter_rule(&call, i);
        // If a fragment hides the TCP flags, a rule that drops assumes that they match.
        bool fits = (rule_matches_packet(&call, rule) && rule_rate_fits(&call, rule)) ||
                    (hides_flags && action_drops(rule->action) &&
                     match_hangs_on_tcp_flags(call.context->program, rule->match, packet->data,
                                              &packet->headers));
        rule_scan_take(&scan, &call, i, fit_if(fits));
    }
    // The default action spares neighbour discovery, just as ARP, which is not IP, is spared.
    if (scan.rule || !packet_finds_neighbours(packet))
        rule_scan_apply(scan, &call);
}

DEVICE void acl_run(const struct stage_call *call) {
    if (tile_is_leader(call->tile) && call->packet->headers.flags & HAS_ADDRESSES)
        acl_match(*call);
}
