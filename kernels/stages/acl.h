// Rules on the `match` keys alone. One with a rate matches only the packets beyond that.
#pragma once

#include "kernels/net/neighbours.h"
#include "kernels/rules/filter.h"
#include "kernels/rules/rate.h"

DEVICE bool acl_rule_fits(const struct stage_call *call, const struct rule *rule) {
    const struct stage_context *context = call->context;
    const struct rate *rate = PROGRAM_AT(context->program, struct rate, rule->conditions);
    return rule_matches_packet(call, rule) &&
           (!rule->conditions ||
            rate_is_exceeded(rate, &context->engine_state->rate_clocks[rate->slot],
                             call->packet->steady_ns, call->packet->wire_length));
}

// It judges each packet by itself, so it blocks no connection.
DEVICE_CALL void acl_judge(struct stage_call call) {
    struct rule_scan scan = rule_scan_start(&call, false);
    call.flow = NULL;
    const struct packet *packet = call.packet;
    bool hides_flags = fragment_hides_tcp_flags(&packet->headers);
    for (u32 i = 0; i < filter_of(&call)->rules.count && !scan.rule; i++) {
        const struct rule *rule = filter_rule(&call, i);
        // A rule that drops takes hidden flags to be those that it asks for.
        bool fits = acl_rule_fits(&call, rule) ||
                    (hides_flags && action_drops(rule->action) &&
                     match_hangs_on_tcp_flags(call.context->program, rule->match, packet->data,
                                              &packet->headers));
        rule_scan_take(&scan, &call, i, fit_if(fits));
    }
    // The default spares what IPv6 has in the place of ARP, which is not IP and so never judged.
    if (scan.rule || !packet_finds_neighbours(packet))
        rule_scan_apply(scan, &call);
}

DEVICE void acl_run(const struct stage_call *call) {
    if (tile_is_leader(call->tile) && call->packet->headers.flags & HAS_ADDRESSES)
        acl_judge(*call);
}
