#include "daemon/ports/dpdk/diagnose.h"

#include <string.h>
#include <unistd.h>

#include "daemon/base/system.h"

void dpdk_diagnose(const struct port_spec *port, const struct port_needs *needs,
                   struct findings *out) {
    const char *address = needs->pci_address;
    if (!address)
        return; // a virtual device
    struct system_text driver = system_link_name(SYS_PCI "/driver", address);
    struct system_text group = system_link_name(SYS_PCI "/iommu_group", address);
    const char *bound_to = driver.length ? driver.text : "no driver";
    const char *const *fit =
        WORDS("vfio-pci", "uio_pci_generic", "igb_uio", "mlx5_core", "mlx4_core", "mana");
    if (!system_allows(F_OK, SYS_PCI, address)) {
        found(out, LEVEL_FAILURE, "port", address, "there is no such PCI device");
        remedy(out, "'dpdk-devbind.py --status' lists them; correct 'device' of port '%s'",
               port->name);
    } else if (needs->gpu_memory && strcmp(bound_to, "mlx5_core") != 0) {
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
