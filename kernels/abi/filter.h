// A filter stage's options and rules, as the program holds them.
#pragma once

#include "kernels/abi/program.h"

DEVICE bool action_drops(u32 action) {
    return action == ACTION_DROP || action == ACTION_RESET;
}

struct rule {
    u32 match;
    u32 conditions; // offset of the conditions that are specific to this kind of filter; in an acl,
                    // its STATE_* bits
    u32 rate;       // offset of a struct rate, if it matches only the excess over one
    u8 action;
    u8 answer; // the reply that takes the place of the action for a DNS query over UDP, or 0
    u8 enforce;
    u8 reads_payload; // it has keys beyond those of `match`
    u32 counter;
    u32 id; // a hash of the rule's and the filter's names, so it survives a reload
};

struct filter {
    struct table rules;
    u32 index; // offset of a struct rule_index, or 0
    u32 id;
    u32 default_action, on_undecided, on_full, on_other;
    bool sets_on_undecided, sets_on_full; // given in the spec, so `drop` applies without a rule
    u32 max_head;
    u32 seen_counter, undecided_counter;
    u32 cause_counters; // the first of CAUSE_COUNT
    u32 tables;         // offset of the tables that are specific to this kind of filter
};
