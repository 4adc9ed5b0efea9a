// What the audit log says of a packet: the rules that it hit, and why it was dropped.
#pragma once

#include "daemon/config/spec.h"
#include "daemon/observe/noted_event.h"

struct listed_entry {
    const char *text; // NULL if no list is known to have matched
    const char *file;
    u32 line;
};

struct finding {
    struct outcome outcome; // a hit has no reason
    u32 action;
    bool enforced;
    u32 count;
    const struct note *hit; // the first; NULL for a drop that is not a rule's
    u32 rule_id;
    const char *cause; // where the reason leaves it open

    // What finding_explain adds.
    const char *stage, *rule, *action_name;
    const struct note *message; // that the rule matched, or NULL
    struct listed_entry entry;
};

// Appends a struct finding for each rule whose hits are logged, in the order of the rules. With
// `each_hit`, a rule that several of the packet's messages hit gets one for each.
void findings_of_hits(const struct noted_event *noted, bool each_hit, struct vector *findings);

// Appends one for the packet's drop, and one for a drop that a dry run held back, unless that was
// by a rule. With `hits_stand_for_drops`, a drop by a rule whose hit is logged gets none either.
void findings_of_drops(const struct noted_event *noted, bool hits_stand_for_drops,
                       struct vector *findings);

// Adds what takes time to find out.
void finding_explain(struct finding *finding, const struct spec *spec,
                     const struct noted_event *noted);
