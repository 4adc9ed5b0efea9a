// Leaves the interfaces as `engine.on_stop` says, for the time in which no daemon runs.
#pragma once

#include <net/if.h>

#include "daemon/config/spec.h"

struct parking {
    enum stop_mode mode;
    u32 count;

    struct parked_port {
        char interface[IFNAMSIZ];
        char target[IFNAMSIZ]; // where a bypass sends its frames, or ""
    } ports[MAX_PORTS];
};

struct parking parking_plan(const struct spec *spec);

// The caller holds the runtime directory, where a bypass is recorded. It goes on after a failure,
// and returns the first.
bool parking_begin(const struct parking *parking, int runtime_dir, struct error *error);

// Whether the interface has a bypass that the next start in that directory will remove.
bool parking_has_bypass(const char *runtime_dir, u32 interface_index);

// Removes the bypass that an earlier daemon has left, if any.
void parking_end(int runtime_dir);
