// What the checks share, and the checks themselves.
#pragma once

#include "daemon/base/findings.h"
#include "daemon/base/system.h"
#include "daemon/topology/placement.h"

struct exam {
    struct findings *findings;
    hwloc_topology_t topology;
    struct device device; // that `run` would take; only its kind and layout are set
    struct port_sites sites;
    struct gpu_facts gpu; // the one to judge, usable or not; without an address if there is none
    hwloc_obj_t gpu_on_pci;
};

// NOLINTBEGIN(bugprone-macro-parentheses): `site` is being declared
#define FOR_EACH_SITE(site, exam)                          \
    for (const struct port_site *site = (exam)->sites.all; \
         site < (exam)->sites.all + (exam)->sites.count; site++)
// NOLINTEND(bugprone-macro-parentheses)

// Sets `device.kind`, `gpu` and `gpu_on_pci`.
void check_gpu_choice(struct exam *exam, struct device_request request);
void check_gpu_access(const struct exam *exam);
void check_port(const struct exam *exam, const struct port_site *site);
void check_pcie(const struct exam *exam);
void check_numa(const struct exam *exam, const struct placement *plan);
void check_hugepages(const struct exam *exam, const struct placement *plan);
void check_privileges(const struct exam *exam);
void check_files(const struct exam *exam, const struct spec *spec);

bool process_has_capability(u32 capability);
