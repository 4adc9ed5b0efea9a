// What `gpuwire doctor` checks for an xdp port.
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/runtime_dir.h"
#include "daemon/base/system.h"
#include "daemon/ports/parking.h"
#include "daemon/ports/xdp/port.h"
#include "lib/bpf.h"
#include "lib/offloads.h"

static void judge_offloads(const char *name, const struct offloads *offloads,
                           struct findings *out) {
    u32 fixed_on = offloads->on & offloads->fixed;
    if (fixed_on & ~VLAN_STRIPPING) {
        found(out, LEVEL_FAILURE, "offloads", name, "%s is fixed on, and would alter frames",
              offload_names[lowest_bit(fixed_on & ~VLAN_STRIPPING)]);
        remedy(out, "in a virtual machine, turn it off in the hypervisor");
    } else if (fixed_on) {
        found(out, LEVEL_WARNING, "offloads", name,
              "VLAN stripping is fixed on, so tagged frames lose their outer tag");
        remedy(out, "use this interface for untagged traffic only");
    } else if (offloads->on) {
        const char *switches = "";
        for (u32 bits = offloads->on; bits; bits &= bits - 1)
            switches =
                arena_format(&out->arena, "%s %s off", switches, offload_names[lowest_bit(bits)]);
        found(out, LEVEL_NOTE, "offloads", name,
              "some that alter frames are on; the daemon turns them off while it runs");
        remedy(out, "to keep them off, run 'ethtool -K %s%s'", name, switches);
    } else {
        found(out, LEVEL_OK, "offloads", name, "none that alters frames is on");
    }
}

static void offloads_diagnose(const char *name, struct findings *out) {
    struct interface interface = interface_for_queries(name);
    struct offloads offloads;
    if (system_is_live() && offloads_read(&interface, &offloads)) {
        judge_offloads(name, &offloads, out);
    } else {
        found(out, LEVEL_UNKNOWN, "offloads", name, "cannot read them: %s",
              system_is_live() ? strerror(errno) : "GPUWIRE_SYSTEM_ROOT is set");
        remedy(out, "see 'ethtool -k %s'", name);
    }
    interface_close(&interface);
}

// What a NIC holds back by itself, where no counter of gpuwire's can show it.
static void check_nic_filters(const char *name, struct findings *out) {
    if (system_allows(F_OK, SYS_NET "/device/physfn", name)) {
        found(out, LEVEL_WARNING, "port", name,
              "it is a virtual function, which by default receives and sends only its own address");
        remedy(out, "on the host, run 'ip link set PF vf N trust on spoofchk off'");
    } else if (strcmp(system_link_name(SYS_NET "/device/driver", name).text, "ice") == 0) {
        found(out, LEVEL_NOTE, "port", name,
              "its driver has the NIC drop every LLDP or pause frame that is forwarded to it");
        remedy(out, "if LLDP must cross this host, use another NIC");
    }
}

void xdp_diagnose(const struct port_spec *port, const struct port_needs *needs,
                  struct findings *out) {
    const char *name = port->interface;
    u64 mtu = port->mtu ? port->mtu : system_number(SYS_NET "/mtu", name);
    u32 index = system_is_live() ? if_nametoindex(name) : 0;
    bool has_bypass = index && parking_has_bypass(runtime_dir_path(NULL), index);
    if (has_bypass) {
        found(out, LEVEL_NOTE, "port", name,
              "the bypass of on_stop passes its traffic unfiltered, until the next start");
        remedy(out, "to end that now, run 'ip link set %s xdpgeneric off'", name);
    }
    if (index && !has_bypass && gw_xdp_has_program(index)) {
        found(out, LEVEL_FAILURE, "port", name,
              "it already has an XDP program, perhaps that of a running gpuwire");
        remedy(out, "stop the process that owns it; if none does, run 'ip link set %s %s off'",
               name, xdp_ip_keyword(index));
    } else if (!kernel_is_at_least(5, 18)) {
        found(out, LEVEL_WARNING, "port", name, "an xdp port needs Linux 5.18 or a backport");
        remedy(out, "update Linux");
    } else if (mtu > GW_XDP_MAX_CHUNK_MTU && !kernel_is_at_least(6, 6)) {
        found(out, LEVEL_FAILURE, "port", name,
              "MTU %llu takes AF_XDP multi-buffer, which came with Linux 6.6", mtu);
        remedy(out, "update Linux, or set 'mtu' on the port to %d or less, and on the peers too",
               GW_XDP_MAX_CHUNK_MTU);
    } else {
        found(out, LEVEL_OK, "port", name, "xdp, with %u queue%s", needs->queues,
              plural(needs->queues));
    }
    check_nic_filters(name, out);
    offloads_diagnose(name, out);
}
