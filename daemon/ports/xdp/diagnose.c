#include "daemon/ports/xdp/diagnose.h"

#include <errno.h>
#include <string.h>

#include "daemon/base/system.h"
#include "daemon/ports/xdp/steering.h"

static void check_offloads(struct findings *out, const char *name) {
    const char *harmful[MAX_CHANGED_FEATURES];
    if (!system_is_live() || !interface_harmful_offloads(name, harmful)) {
        found(out, LEVEL_UNKNOWN, "offloads", name, "cannot read them: %s",
              system_is_live() ? strerror(errno) : "GPUWIRE_SYSTEM_ROOT is set");
        remedy(out, "see 'ethtool -k %s'", name);
        return;
    }
    const char *switches = "";
    for (const char **offload = harmful; *offload; offload++)
        switches = arena_format(&out->arena, "%s %s off", switches, *offload);
    if (!*harmful) {
        found(out, LEVEL_OK, "offloads", name, "none that alters frames is on");
        return;
    }
    found(out, LEVEL_NOTE, "offloads", name,
          "some that alter frames are on; the daemon turns them off while it runs");
    remedy(out, "to keep them off, run 'ethtool -K %s%s'", name, switches);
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
