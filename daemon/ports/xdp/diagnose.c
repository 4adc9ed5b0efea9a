// What `gpuwire doctor` checks for an xdp port.
#include <errno.h>
#include <string.h>

#include "daemon/base/system.h"
#include "daemon/ports/xdp/port.h"

static void check_offloads(struct findings *out, const char *name) {
    const char *switches = system_is_live() ? interface_harmful_offloads(name, &out->arena) : NULL;
    if (!switches) {
        found(out, LEVEL_UNKNOWN, "offloads", name, "cannot read them: %s",
              system_is_live() ? strerror(errno) : "GPUWIRE_SYSTEM_ROOT is set");
        remedy(out, "see 'ethtool -k %s'", name);
    } else if (*switches) {
        found(out, LEVEL_NOTE, "offloads", name,
              "some that alter frames are on; the daemon turns them off while it runs");
        remedy(out, "to keep them off, run 'ethtool -K %s%s'", name, switches);
    } else {
        found(out, LEVEL_OK, "offloads", name, "none that alters frames is on");
    }
}

void xdp_diagnose(const struct port_spec *port, const struct port_needs *needs,
                  struct findings *out) {
    const char *name = port->interface;
    if (system_is_live() && has_xdp_program(if_nametoindex(name))) {
        found(out, LEVEL_FAILURE, "port", name,
              "it already has an XDP program, perhaps that of a running gpuwire");
        remedy(out, "stop the process that owns it; if none does, run 'ip link set %s xdp off'",
               name);
    } else if (!kernel_is_at_least(5, 18)) {
        found(out, LEVEL_WARNING, "port", name, "an xdp port needs Linux 5.18 or a backport");
        remedy(out, "update Linux");
    } else {
        found(out, LEVEL_OK, "port", name, "xdp, with %u queue%s", needs->queues,
              plural(needs->queues));
    }
    check_offloads(out, name);
}
