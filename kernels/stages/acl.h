// Rules on the `match` keys alone. One with a rate matches only the packets beyond that.
#pragma once

#include "kernels/neighbours.h"
#include "kernels/stages/filter.h"

// Times are in 1/256 ns, and wrap.
enum { RATE_TICKS_IN_NS = 256 };

struct rate {
    u64 packet_cost;
    u64 kibibyte_cost;
    u64 burst;
    u32 slot; // of the context's `rate_clocks`
};

// The generic cell rate algorithm: a rate's clock is the time by which it will have paid for all
// that it let through. An excess packet only reads it, so a flood brings no more atomics.
DEVICE_CALL bool rate_is_exceeded(const struct rate *rate, u64 *clock, u64 now_ns, u32 length) {
    const u64 clock_set_back = 1000000000ULL * RATE_TICKS_IN_NS;
    u64 cost = rate->packet_cost + rate->kibibyte_cost * length / 1024;
    u64 most_cost = rate->packet_cost + rate->kibibyte_cost * (MAX_FRAME_BYTES / 1024);
    u64 now = now_ns * RATE_TICKS_IN_NS;
    for (;;) {
        u64 paid = common_load_u64(clock);
        u64 debt = paid - now <= rate->burst + most_cost + clock_set_back ? paid - now : 0;
        if (debt >= rate->burst)
            return true;
        if (common_replace(clock, paid, now + debt + cost))
            return false;
    }
}

DEVICE bool acl_rule_fits(const struct stage_call *call, const struct rule *rule) {
    const struct stage_context *context = call->context;
    const struct rate *rate = PROGRAM_AT(context->program, struct rate, rule->conditions);
    return rule_matches_packet(call, rule) &&
           (!rule->conditions ||
            rate_is_exceeded(rate, &context->common->rate_clocks[rate->slot], call->packet->time_ns,
                             call->packet->wire_length));
}

// It judges each packet by itself, so it blocks no connection.
DEVICE_CALL void acl_judge(struct stage_call call) {
    struct judgement judgement = judgement_start(&call, false);
    call.flow = NULL;
    const struct packet *packet = call.packet;
    bool hides_flags = fragment_hides_tcp_flags(&packet->headers);
    for (u32 i = 0; i < filter_of(&call)->rules.count && !judgement.rule; i++) {
        const struct rule *rule = filter_rule(&call, i);
        // A rule that drops takes hidden flags to be those that it asks for.
        bool fits = acl_rule_fits(&call, rule) ||
                    (hides_flags && action_drops(rule->action) &&
                     match_hangs_on_tcp_flags(call.context->program, rule->match, packet->data,
                                              &packet->headers));
        judgement_take(&judgement, &call, i, fit_if(fits));
    }
    // The default spares what IPv6 has in the place of ARP, which is not IP and so never judged.
    if (judgement.rule || !packet_finds_neighbours(packet))
        judgement_apply(judgement, &call);
}

DEVICE void acl_run(const struct stage_call *call) {
    if (team_leads(call->team) && call->packet->headers.flags & HAS_ADDRESSES)
        acl_judge(*call);
}
