// What `gpuwire doctor` checks for an mlx5 port.
#include <string.h>
#include <unistd.h>

#include "daemon/base/system.h"
#include "daemon/ports/mlx5/port.h"

void mlx5_diagnose(const struct port_spec *port, const struct port_needs *needs,
                   struct findings *out) {
    const char *name = port->interface;
    struct system_text driver = system_link_name(SYS_NET "/device/driver", name);
    glob_t devices = system_glob(SYS_NET "/device/infiniband_verbs/*", name);
    const char *verbs = devices.gl_pathc ? basename(devices.gl_pathv[0]) : NULL;
    if (strncmp(driver.text, "mlx5_core", strlen("mlx5_core")) != 0) {
        found(out, LEVEL_FAILURE, "port", name, "it is no ConnectX under mlx5_core");
        remedy(out, "use 'driver: xdp'");
    } else if (!verbs) {
        found(out, LEVEL_FAILURE, "port", name, "it has no RDMA device");
        remedy(out, "run 'modprobe -a mlx5_ib ib_uverbs'");
    } else if (!system_allows(R_OK | W_OK, "/dev/infiniband/%s", verbs)) {
        found(out, LEVEL_FAILURE, "port", name, "this user cannot open /dev/infiniband/%s", verbs);
        remedy(out, "install rdma-core for its udev rules, or pass the device to the container");
    } else {
        found(out, LEVEL_OK, "port", name, "mlx5 through %s, with %u queue%s", verbs, needs->queues,
              plural(needs->queues));
    }
    globfree(&devices);
}
