#include "tools/doctor/doctor.h"

#include <errno.h>
#include <net/if_arp.h>
#include <string.h>
#include <unistd.h>

#include "daemon/load/load.h"
#include "tools/doctor/checks.h"

static bool is_physical_ethernet(const char *name) {
    return *interface_pci_address(name).text &&
           system_number(SYS_NET "/type", name) == ARPHRD_ETHER &&
           !system_allows(F_OK, SYS_NET "/device/physfn", name) && !strpbrk(name, "'");
}

// A spec with a port for each NIC, under the best driver for it. NULL if there is none.
static struct spec *spec_of_all_nics(struct findings *findings) {
    glob_t interfaces = system_glob(SYS_NET, "*");
    const char *ports = "";
    u32 count = 0;
    for (size_t i = 0; i < interfaces.gl_pathc; i++) {
        const char *name = basename(interfaces.gl_pathv[i]);
        if (!is_physical_ethernet(name) || count++ >= MAX_PORTS)
            continue;
        bool connectx =
            strcmp(system_link_name(SYS_NET "/device/driver", name).text, "mlx5_core") == 0;
        ports = arena_format(&findings->arena, "%s  nic%u: {driver: %s, interface: '%s'}\n", ports,
                             count, connectx ? "mlx5" : "xdp", name);
    }
    globfree(&interfaces);
    const char *text = arena_format(
        &findings->arena,
        "version: 1\nports:\n%spipelines: [{name: any, from: nic1, stages: [drop]}]\n", ports);
    struct error error;
    struct spec *spec =
        count ? spec_parse("the list of interfaces", text, strlen(text), &error) : NULL;
    if (!count)
        found(findings, LEVEL_NOTE, "port", "", "no Ethernet interface is on PCI");
    else if (!spec)
        found(findings, LEVEL_UNKNOWN, "port", "", "%s", error.text);
    else if (count > MAX_PORTS)
        found(findings, LEVEL_UNKNOWN, "port", "",
              "only the first %d of %u interfaces are examined", MAX_PORTS, count);
    if (!spec || count > MAX_PORTS)
        remedy(findings, "give a spec, to have its ports examined");
    return spec;
}

static void run_checks(const struct spec *spec, struct device_request request,
                       struct findings *findings) {
    struct doctor doctor = {.findings = findings,
                            .topology = topology_load(),
                            .device = {DEVICE_CPU, .layout = request.layout}};
    if (!doctor.topology) {
        found(findings, LEVEL_UNKNOWN, "numa", "", "hwloc cannot read the topology: %s",
              strerror(errno));
        remedy(findings, "mount /sys, and check any HWLOC_ variables in the environment");
    }
    doctor.sites = port_sites_of(doctor.topology, spec, &doctor.device);
    check_gpu_choice(&doctor, request);
    doctor.sites =
        port_sites_of(doctor.topology, spec, &doctor.device); // their needs depend on the device

    struct placement placement =
        placement_plan(doctor.topology, &doctor.sites, &doctor.device,
                       doctor.device.kind == DEVICE_GPU ? doctor.gpu_on_pci : NULL);
    check_gpu_access(&doctor);
    FOR_EACH_SITE (site, &doctor)
        check_port(&doctor, site);
    check_pcie(&doctor);
    check_numa(&doctor, &placement);
    check_hugepages(&doctor, &placement);
    check_privileges(&doctor);
    check_files(&doctor, spec);
    topology_free(doctor.topology);
}

void doctor_check(const struct spec *spec, struct device_request request,
                  struct findings *findings) {
    static const struct spec no_ports;
    if (spec) {
        run_checks(spec, request, findings);
        return;
    }
    findings->advisory = true;
    struct spec *all_nics = spec_of_all_nics(findings);
    run_checks(all_nics ? all_nics : &no_ports, request, findings);
    if (all_nics)
        spec_free(all_nics);
}
