// Whether each port's interface or device is there, and fit for its driver.
#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/if_link.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <string.h>
#include <unistd.h>

#include "daemon/ports/interface.h"
#include "tools/doctor/exam.h"

static bool interface_fits(struct findings *out, const struct port_site *site) {
    const char *name = site->port->interface;
    u64 mtu = system_number(SYS_NET "/mtu", name);
    if (!system_allows(F_OK, "/sys/class/net")) {
        found(out, LEVEL_UNKNOWN, "port", name, "cannot read /sys/class/net");
        remedy(out, "mount /sys");
    } else if (!system_allows(F_OK, SYS_NET, name)) {
        found(out, LEVEL_FAILURE, "port", name, "there is no such interface");
        remedy(out, "'ip link' lists them; correct 'interface' of port '%s'", site->port->name);
    } else if (system_number(SYS_NET "/type", name) != ARPHRD_ETHER) {
        found(out, LEVEL_FAILURE, "port", name, "it is not an Ethernet interface");
        remedy(out, "correct 'interface' of port '%s'", site->port->name);
    } else if (site->needs.most_mtu && mtu > site->needs.most_mtu) {
        found(out, LEVEL_FAILURE, "port", name,
              "its MTU is %llu, and the %s driver carries at most %u", mtu,
              site->port->driver->name, site->needs.most_mtu);
        remedy(out,
               "set 'mtu' on the port, or run 'ip link set %s mtu 1500', and lower it on the peers "
               "too",
               name);
    } else {
        return true;
    }
    return false;
}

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

static bool has_xdp_program(const char *name) {
    LIBBPF_OPTS(bpf_xdp_query_opts, query);
    return system_is_live() && bpf_xdp_query((int)if_nametoindex(name), 0, &query) == 0 &&
           query.attach_mode != XDP_ATTACHED_NONE;
}

static void check_xdp(struct findings *out, const struct port_site *site) {
    const char *name = site->port->interface;
    if (has_xdp_program(name)) {
        found(out, LEVEL_FAILURE, "port", name,
              "it already has an XDP program, perhaps that of a running gpuwire");
        remedy(out, "stop the process that owns it; if none does, run 'ip link set %s xdp off'",
               name);
    } else if (!kernel_is_at_least(5, 18)) {
        found(out, LEVEL_WARNING, "port", name, "an xdp port needs Linux 5.18 or a backport");
        remedy(out, "update Linux");
    } else {
        found(out, LEVEL_OK, "port", name, "xdp, with %u queue%s", site->needs.queues,
              plural(site->needs.queues));
    }
    check_offloads(out, name);
}

static struct system_text verbs_device_of(const struct port_site *site) {
    struct system_text name = {0};
    glob_t devices = system_glob(SYS_NET "/device/infiniband_verbs/*", site->port->interface);
    if (devices.gl_pathc)
        name.length =
            (size_t)snprintf(name.text, sizeof name.text, "%s", basename(devices.gl_pathv[0]));
    globfree(&devices);
    return name;
}

static void check_mlx5(struct findings *out, const struct port_site *site) {
    const char *name = site->port->interface;
    struct system_text driver = system_link_name(SYS_NET "/device/driver", name);
    struct system_text verbs = verbs_device_of(site);
    if (strncmp(driver.text, "mlx5_core", strlen("mlx5_core")) != 0) {
        found(out, LEVEL_FAILURE, "port", name, "it is no ConnectX under mlx5_core");
        remedy(out, "use 'driver: xdp'");
    } else if (!verbs.length) {
        found(out, LEVEL_FAILURE, "port", name, "it has no RDMA device");
        remedy(out, "run 'modprobe -a mlx5_ib ib_uverbs'");
    } else if (!system_allows(R_OK | W_OK, "/dev/infiniband/%s", verbs.text)) {
        found(out, LEVEL_FAILURE, "port", name, "this user cannot open /dev/infiniband/%s",
              verbs.text);
        remedy(out, "install rdma-core for its udev rules, or pass the device to the container");
    } else {
        found(out, LEVEL_OK, "port", name, "mlx5 through %s, with %u queue%s", verbs.text,
              site->needs.queues, plural(site->needs.queues));
    }
}

static void check_dpdk(struct findings *out, const struct port_site *site) {
    const char *address = site->address.text;
    struct system_text driver = system_link_name(SYS_PCI "/driver", address);
    struct system_text group = system_link_name(SYS_PCI "/iommu_group", address);
    const char *bound_to = driver.length ? driver.text : "no driver";
    const char *const *fit =
        WORDS("vfio-pci", "uio_pci_generic", "igb_uio", "mlx5_core", "mlx4_core", "mana");
    if (!system_allows(F_OK, SYS_PCI, address)) {
        found(out, LEVEL_FAILURE, "port", address, "there is no such PCI device");
        remedy(out, "'dpdk-devbind.py --status' lists them; correct 'device' of port '%s'",
               site->port->name);
    } else if (site->needs.gpu_memory && strcmp(bound_to, "mlx5_core") != 0) {
        found(out, LEVEL_FAILURE, "port", address,
              "it is bound to %s, and only mlx5_core can receive into GPU memory", bound_to);
        remedy(out, "set 'memory: host'");
    } else if (word_index(bound_to, fit) < 0) {
        found(out, LEVEL_FAILURE, "port", address, "it is bound to %s, so DPDK cannot take it",
              bound_to);
        remedy(out, "run 'modprobe vfio-pci' and 'dpdk-devbind.py --bind vfio-pci %s'", address);
    } else if (strcmp(bound_to, "vfio-pci") == 0 &&
               !system_allows(R_OK | W_OK, "/dev/vfio/%s", group.text) &&
               !system_allows(R_OK | W_OK, "/dev/vfio/noiommu-%s", group.text)) {
        found(out, LEVEL_FAILURE, "port", address, "this user cannot open /dev/vfio/%s",
              group.text);
        remedy(out, "run as root, or give that file to the daemon's user");
    } else {
        found(out, LEVEL_OK, "port", address, "dpdk through %s", bound_to);
    }
}

void check_port(const struct exam *exam, const struct port_site *site) {
    const struct driver *driver = site->port->driver;
    if (site->port->interface && !interface_fits(exam->findings, site))
        return;
    if (driver == &xdp_driver)
        check_xdp(exam->findings, site);
    else if (driver == &mlx5_driver)
        check_mlx5(exam->findings, site);
    else if (site->needs.pci_address)
        check_dpdk(exam->findings, site);
}
