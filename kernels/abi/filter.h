// A filter stage's options and rules, as the program holds them.
#pragma once

#include "kernels/abi/program.h"

DEVICE bool action_drops(u32 action) {
    return action == ACTION_DROP || action == ACTION_RESET;
}

struct rule {
    u32 match;
    u32 conditions; // offset of the filter's own
    u32 action;
    u16 enforce;
    u16 reads_payload; // it has keys beyond those of `match`
    u32 counter;
    u32 id; // from its name and its filter's, so that it means the same in any program
};

struct filter {
    struct table rules;
    u32 id;
    u32 default_action, on_undecided, on_full, on_other;
    bool sets_on_undecided, sets_on_full; // the spec does, so `drop` needs no rule beside it
    u32 max_head;
    u32 seen_counter, undecided_counter;
    u32 cause_counters; // the first of CAUSE_COUNT
    u32 tables;         // offset of the filter's own
};
