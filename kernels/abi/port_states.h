// What the supervisor knows of the ports' links, in host memory. It is the only writer, and the
// workers look once a millisecond.
#pragma once

#include "gpuwire/device/types.h"
#include "kernels/abi/sizes.h"

struct port_state {
    u32 mtu;
    u32 link_down;  // so frames for the port are dropped
    u32 holds_back; // sources that can wait do so, as if the port's send ring were full
};

struct port_states {
    u32 serial; // rises after each change
    struct port_state ports[MAX_PORTS];
};
