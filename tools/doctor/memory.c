// NUMA nodes and hugepages.
#include <stdlib.h>
#include <string.h>

#include "tools/doctor/checks.h"

static void check_node_of_nic(struct findings *out, const struct doctor *doctor,
                              const struct port_site *site, int chosen) {
    int node = topology_node_of(doctor->topology, site->nic);
    if (node == NO_NODE) {
        found(out, LEVEL_UNKNOWN, "numa", port_site_name(site),
              "the firmware names no node for it");
        remedy(out, "update the firmware, or place the daemon with numactl, or with "
                    "CPUAffinity= and NUMAPolicy= in its unit");
    } else if (node != chosen) {
        found(out, LEVEL_WARNING, "numa", port_site_name(site),
              "it is on node %d, away from the threads and buffers", node);
        remedy(out, "put all the NICs in slots of one CPU");
    }
}

void check_numa(struct findings *out, const struct doctor *doctor,
                const struct placement *placement) {
    u32 nodes = topology_node_count(doctor->topology);
    if (nodes == 1)
        found(out, LEVEL_OK, "numa", "", "there is one node");
    if (nodes <= 1)
        return;
    if (!placement->binds) {
        found(out, LEVEL_OK, "numa", "", "the daemon uses %s", placement->description.text);
    } else if (placement_has_room(placement)) {
        found(out, LEVEL_OK, "numa", "", "the daemon uses %s, with %u CPU%s",
              placement->description.text, placement->local_cpus, plural(placement->local_cpus));
    } else {
        found(out, LEVEL_WARNING, "numa", "",
              "%s, has %u usable CPU%s for %u polling thread%s, so threads are not bound to it",
              placement->description.text, placement->local_cpus, plural(placement->local_cpus),
              placement->threads, plural(placement->threads));
        remedy(out, "lower 'queues', or allow the daemon more of that node's CPUs");
    }
    FOR_EACH_SITE (site, doctor)
        if (site->nic)
            check_node_of_nic(out, doctor, site, placement->node);
}

// DPDK's pools are one piece, from one node and one size of page.
static size_t largest_free_piece(void) {
    glob_t sizes = system_glob("/sys/devices/system/node/node*/hugepages/hugepages-*");
    if (!sizes.gl_pathc)
        sizes = system_glob("/sys/kernel/mm/hugepages/hugepages-*");
    size_t most = 0;
    for (size_t i = 0; i < sizes.gl_pathc; i++) {
        const char *folder = system_without_root(sizes.gl_pathv[i]);
        size_t bytes = system_number("%s/free_hugepages", folder) *
                           strtoull(strrchr(folder, '-') + 1, NULL, 10)
                       << 10;
        most = bytes > most ? bytes : most;
    }
    globfree(&sizes);
    return most;
}

static void check_driver_heap(struct findings *out, const struct doctor *doctor) {
    size_t mib = doctor->sites.heap_spare_mib + doctor->demand.heap_mib;
    bool required = doctor->demand.hugepages;
    size_t free_mib = largest_free_piece() >> 20;
    enum level if_lacking = required ? LEVEL_FAILURE : LEVEL_NOTE;
    found(out, free_mib >= mib ? LEVEL_OK : if_lacking, "hugepages", "",
          "%zu MiB are free on one node, and DPDK %s at least %zu", free_mib,
          required ? "needs" : "would use", mib);
    if (free_mib < mib)
        remedy(out, "run 'dpdk-hugepages.py -p 2M --reserve %zuM'", round_up(2 * mib, 256));
}

void check_hugepages(struct findings *out, const struct doctor *doctor,
                     const struct placement *placement) {
    if (doctor->sites.heap_spare_mib) {
        check_driver_heap(out, doctor);
        return;
    }
    size_t wanted = round_up(doctor->demand.host_bytes, HUGEPAGE_BYTES);
    if (placement->hugepage_bytes >= wanted) {
        found(out, LEVEL_OK, "hugepages", "",
              "%zu MiB are free, for %zu MiB of NIC buffers in host memory",
              placement->hugepage_bytes >> 20, wanted >> 20);
        return;
    }
    struct system_text modes = system_first_line("/sys/kernel/mm/transparent_hugepage/enabled");
    bool transparent = modes.length && !strstr(modes.text, "[never]");
    found(out, transparent ? LEVEL_NOTE : LEVEL_WARNING, "hugepages", "",
          "%zu MiB are free, for %zu MiB of NIC buffers, which get %s",
          placement->hugepage_bytes >> 20, wanted >> 20,
          transparent ? "transparent hugepages where Linux finds some" : "small pages");
    const char *folder =
        placement->binds
            ? arena_format(&out->arena, "/sys/devices/system/node/node%d", placement->node)
            : "/sys/kernel/mm";
    // Twice the least that they need leaves room for bounce buffers and rings.
    remedy(out, "add %zu to the number in %s/hugepages/hugepages-%dkB/nr_hugepages",
           (2 * wanted - placement->hugepage_bytes) / HUGEPAGE_BYTES, folder, HUGEPAGE_BYTES >> 10);
}
