// Finds the entry of a list file that made a rule match.
#pragma once

#include "daemon/observe/findings.h"

// `lists` are those of the finding's rule, which has its hit and its message.
struct listed_entry listed_entry_of(const struct spec *spec, const struct rule_list *lists,
                                    const struct noted_event *noted, const struct finding *finding);
