// The users' own stages that this program was built with.
#pragma once

#include "include/gpuwire/stage.h"

enum { GW_MAX_OWN_STAGES = 32 };

struct gw_own_stage {
    const char *name; // NULL after the last
    const struct gw_stage *declared;
    void (*run)(struct gw_call *call);
};

extern const struct gw_own_stage gw_own_stages[];
