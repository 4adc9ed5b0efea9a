// Rules on a packet's own headers, on what it is to its connection, and on its rate.
#pragma once

#include "kernels/net/neighbours.h"
#include "kernels/rules/filter.h"
#include "kernels/stages/conntrack.h"

// Beside the STATE_* bits.
enum { STATE_UNASKED = 1 << 8 };

// Whether only a datagram's first fragment shows the key.
DEVICE bool key_is_of_transport(u32 key) {
    return key == MATCH_SRC_PORT || key == MATCH_DST_PORT || key == MATCH_TCP_FLAGS ||
           key == MATCH_ICMP_TYPE;
}

DEVICE bool protocol_has_key(const struct headers *headers, u32 key) {
    if (key == MATCH_ICMP_TYPE)
        return headers_are_icmp(headers);
    return headers->protocol == PROTOCOL_TCP ||
           (headers->protocol == PROTOCOL_UDP && key != MATCH_TCP_FLAGS);
}

// For a later fragment: whether its first fragment may have matched.
DEVICE bool match_may_hold_for_datagram(const struct program *program, u32 match,
                                        const struct packet *packet) {
    ROLLED
    for (u32 i = 0; i < PROGRAM_AT(program, struct match, match)->count; i++) {
        u32 condition = match + sizeof(struct match) + i * sizeof(struct condition);
        u32 key = PROGRAM_AT(program, struct condition, condition)->key;
        if (key_is_of_transport(key)
                ? !protocol_has_key(&packet->headers, key)
                : !condition_holds(program, condition, packet->data, &packet->headers))
            return false;
    }
    return true;
}

// A later fragment has no ports, and is of no use to its receiver unless the first fragment passes.
// So it matches a rule that may have passed that one. Returns the first such rule, or MAX_RULES.
// The filter's `tables` lead to the indices of the rules that pass and ask for a transport's keys.
DEVICE_CALL u32 acl_rule_for_datagram(const struct stage_call *call, u32 state) {
    const struct program *program = call->context->program;
    const struct table *list = PROGRAM_AT(program, struct table, filter_of(call)->tables);
    ROLLED
    for (u32 i = 0; i < list->count; i++) {
        u32 index = PROGRAM_AT(program, u32, list->offset)[i];
        const struct rule *rule = filter_rule(call, index);
        if ((!rule->conditions || rule->conditions & state) &&
            match_may_hold_for_datagram(program, rule->match, call->packet))
            return index;
    }
    return MAX_RULES;
}

// `state` is asked for at most once, and only if a rule needs it.
DEVICE bool acl_state_fits(const struct stage_call *call, const struct rule *rule, u32 *state) {
    if (rule->conditions && *state == STATE_UNASKED)
        *state = conntrack_take(call->context, call->packet, false);
    return !rule->conditions || rule->conditions & *state;
}

// If a fragment hides the TCP flags, a rule that drops assumes that they match.
DEVICE bool acl_rule_fits(const struct stage_call *call, const struct rule *rule, bool hides_flags,
                          u32 *state) {
    const struct packet *packet = call->packet;
    bool assumes = hides_flags && action_drops(rule->action) &&
                   match_hangs_on_tcp_flags(call->context->program, rule->match, packet->data,
                                            &packet->headers);
    return (assumes || rule_matches_packet(call, rule)) && acl_state_fits(call, rule, state) &&
           (assumes || rule_rate_fits(call, rule));
}

// An ACL decides on each packet by itself, so it never blocks a connection.
DEVICE_CALL void acl_match(struct stage_call call) {
    struct rule_scan scan = rule_scan_start(&call, false);
    call.flow = NULL;
    const struct packet *packet = call.packet;
    const struct program *program = call.context->program;
    bool hides_flags = fragment_hides_tcp_flags(&packet->headers);
    u32 state = STATE_UNASKED;
    u32 passing = MAX_RULES;
    if (packet->headers.flags & IS_LATER_FRAGMENT && !hides_flags) {
        state = program->connection_counters ? conntrack_take(call.context, call.packet, false) : 0;
        passing = state & STATE_START_DROPPED ? passing : acl_rule_for_datagram(&call, state);
    }
    struct candidates found = rules_before_first();
    for (u32 i; !scan.rule && rules_next(&found, &call, NULL, hides_flags, &i) && i < passing;)
        rule_scan_take(&scan, &call, i,
                       fit_if(acl_rule_fits(&call, filter_rule(&call, i), hides_flags, &state)));
    if (!scan.rule && passing != MAX_RULES)
        rule_scan_take(&scan, &call, passing, FIT_YES);
    // The default action spares neighbour discovery, just as ARP, which is not IP, is spared.
    if (scan.rule || !packet_finds_neighbours(packet))
        rule_scan_apply(scan, &call);
    if (packet->headers.flags & IS_FIRST_FRAGMENT && packet->outcome.verdict &&
        program->connection_counters && !packet->headers.defect)
        conntrack_note_datagram(call.context, call.packet, STATE_INVALID | STATE_START_DROPPED);
}

DEVICE void acl_run(const struct stage_call *call) {
    if (tile_is_leader(call->tile) && call->packet->headers.flags & HAS_ADDRESSES)
        acl_match(*call);
}
