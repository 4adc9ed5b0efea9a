// The links of the GPU and the NICs, the path between them, and what stands in it.
#include <linux/pci_regs.h>
#include <stdlib.h>
#include <string.h>

#include "tools/doctor/checks.h"

struct pcie_link {
    u32 lanes;
    double rate; // of each lane, in GT/s
};

// `which` is "current" or "max".
static struct pcie_link link_of(const char *address, const char *which) {
    return (struct pcie_link){
        (u32)system_number(SYS_PCI "/%s_link_width", address, which),
        strtod(system_first_line(SYS_PCI "/%s_link_speed", address, which).text, NULL)};
}

static bool link_is_known(struct pcie_link link) {
    return link.lanes && link.rate > 0;
}

static bool report_narrower_link_above(struct findings *out, const struct doctor *doctor,
                                       const char *name, const char *address,
                                       struct pcie_link own) {
    for (hwloc_obj_t port = topology_find(doctor->topology, address);
         (port = topology_port_above(port));) {
        struct pcie_link link = link_of(topology_address(port).text, "current");
        if (!link_is_known(link) || link.lanes * link.rate >= own.lanes * own.rate)
            continue;
        found(out, LEVEL_WARNING, "link", name, "x%u at %g GT/s, but behind %s with x%u at %g GT/s",
              own.lanes, own.rate, topology_address(port).text, link.lanes, link.rate);
        remedy(out, "move the card, or the switch above it, to a faster slot");
        return true;
    }
    return false;
}

static void check_link(struct findings *out, const struct doctor *doctor, const char *name,
                       const char *address, bool slows_when_idle) {
    struct pcie_link now = link_of(address, "current");
    struct pcie_link most = link_of(address, "max");
    if (!link_is_known(now) || !link_is_known(most)) {
        found(out, LEVEL_UNKNOWN, "link", name,
              "sysfs gives no width or speed, as is usual for a virtual device");
        remedy(out, "see LnkSta in 'lspci -vv' on the host");
    } else if (now.lanes < most.lanes || now.rate < most.rate) {
        bool idle = slows_when_idle && now.lanes == most.lanes;
        found(out, idle ? LEVEL_NOTE : LEVEL_WARNING, "link", name,
              "x%u at %g GT/s, of a possible x%u at %g GT/s", now.lanes, now.rate, most.lanes,
              most.rate);
        remedy(out, "%sreseat the card, or move it to a slot that can do as much",
               idle ? "an idle GPU slows its link; if this stays under load, " : "");
    } else if (!report_narrower_link_above(out, doctor, name, address, now)) {
        found(out, LEVEL_OK, "link", name, "x%u at %g GT/s", now.lanes, now.rate);
    }
}

static void check_iommu(struct findings *out, const char *name, const char *address,
                        bool peer_to_peer) {
    struct system_text group = system_link_name(SYS_PCI "/iommu_group", address);
    struct system_text type = system_first_line(SYS_PCI "/iommu_group/type", address);
    if (!group.length) {
        found(out, LEVEL_OK, "iommu", name, "none is in the way");
    } else if (!type.length) {
        found(out, LEVEL_UNKNOWN, "iommu", name, "cannot read the mode of group %s", group.text);
        remedy(out, "see 'dmesg | grep -i iommu'");
    } else if (strncmp(type.text, "DMA", strlen("DMA")) != 0) {
        found(out, LEVEL_OK, "iommu", name, "group %s is in mode %s", group.text, type.text);
    } else {
        found(out, peer_to_peer ? LEVEL_WARNING : LEVEL_NOTE, "iommu", name,
              "group %s translates every address (%s), which %s", group.text, type.text,
              peer_to_peer ? "can slow or break a NIC's access to GPU memory"
                           : "costs some throughput");
        remedy(out, "boot with iommu=pt, if the machine's devices can be trusted with its memory");
    }
}

static u32 config_word(const struct system_text *config, u32 offset) {
    const u8 *bytes = (const u8 *)config->text + offset;
    return bytes[0] | (u32)bytes[1] << 8;
}

// Returns 0 for a port without ACS, and -1 if the extended configuration space cannot be read.
static int acs_control(const char *address) {
    struct system_text config = system_bytes(SYS_PCI "/config", address);
    if (config.length <= PCI_CFG_SPACE_SIZE)
        return -1;
    u32 at = PCI_CFG_SPACE_SIZE;
    for (u32 hops = 0; hops < PCI_CFG_SPACE_EXP_SIZE / 4; hops++) { // a broken list may loop
        if (at < PCI_CFG_SPACE_SIZE || at + PCI_ACS_CTRL + 2 > config.length)
            break;
        u32 header = config_word(&config, at) | config_word(&config, at + 2) << 16;
        if (PCI_EXT_CAP_ID(header) == PCI_EXT_CAP_ID_ACS)
            return (int)config_word(&config, at + PCI_ACS_CTRL);
        at = PCI_EXT_CAP_NEXT(header);
    }
    return 0;
}

// Only the switch ports below the point where the two paths meet can redirect a packet.
static void check_acs(struct findings *out, const struct doctor *doctor,
                      const struct port_site *site) {
    hwloc_obj_t ends[] = {site->nic, doctor->gpu_on_pci};
    hwloc_obj_t meeting = topology_meeting_point(ends[0], ends[1]);
    const char *redirecting = "";
    bool unread = false;
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        for (hwloc_obj_t port = ends[i]->parent; port != meeting; port = port->parent) {
            int control = acs_control(topology_address(port).text);
            unread |= control < 0;
            if (control > 0 && control & (PCI_ACS_RR | PCI_ACS_CR | PCI_ACS_EC))
                redirecting = arena_format(&out->arena, "%s%s%s", redirecting,
                                           *redirecting ? ";" : "", topology_address(port).text);
        }
    }
    if (*redirecting) {
        found(out, site->needs.gpu_memory ? LEVEL_WARNING : LEVEL_NOTE, "acs", port_site_name(site),
              "its traffic with the GPU is sent up to the CPU by %s", redirecting);
        remedy(out,
               "boot with 'pci=disable_acs_redir=%s', which ends the isolation between the devices "
               "there",
               redirecting);
    } else if (unread) {
        found(out, LEVEL_UNKNOWN, "acs", port_site_name(site), "cannot read the switch's settings");
        remedy(out, "run doctor as root");
    } else {
        found(out, LEVEL_OK, "acs", port_site_name(site),
              "the switch lets it reach the GPU directly");
    }
}

static void check_path(struct findings *out, const struct doctor *doctor,
                       const struct port_site *site) {
    static const char *const ways[] = {[DISTANCE_HOST_BRIDGE] = "a host bridge",
                                       [DISTANCE_NODE] = "two host bridges of one NUMA node",
                                       [DISTANCE_ACROSS_NODES] = "the link between NUMA nodes"};
    const char *name = port_site_name(site);
    enum distance distance = topology_distance(doctor->topology, site->nic, doctor->gpu_on_pci);
    if (distance == DISTANCE_UNKNOWN) {
        found(out, LEVEL_UNKNOWN, "path", name, "the topology does not show its way to the GPU");
        remedy(out, "see 'nvidia-smi topo -m' on the host");
    } else if (distance == DISTANCE_SWITCH) {
        found(out, LEVEL_OK, "path", name, "it reaches the GPU through the PCIe switch at %s",
              topology_address(topology_meeting_point(site->nic, doctor->gpu_on_pci)).text);
        check_acs(out, doctor, site);
    } else {
        // Frames in host memory pass through the CPU anyway.
        bool fine = !site->needs.gpu_memory && distance != DISTANCE_ACROSS_NODES;
        found(out, fine ? LEVEL_OK : LEVEL_WARNING, "path", name, "it reaches the GPU through %s",
              ways[distance]);
        if (site->needs.gpu_memory)
            remedy(out, "put both behind one PCIe switch, or compare the rate with 'memory: host'");
        else if (!fine)
            remedy(out, "put both in slots of one CPU, or take a nearer GPU with 'device: gpu:N'");
    }
}

void check_pcie(struct findings *out, const struct doctor *doctor) {
    bool peer_to_peer = false;
    FOR_EACH_SITE (site, doctor) {
        const char *address = site->address.text;
        if (!*address || !system_link_name(SYS_PCI, address).length)
            continue;
        peer_to_peer |= site->needs.gpu_memory;
        check_link(out, doctor, port_site_name(site), address, false);
        check_iommu(out, port_site_name(site), address, site->needs.gpu_memory);
        if (*doctor->gpu.address)
            check_path(out, doctor, site);
    }
    if (*doctor->gpu.address) {
        check_link(out, doctor, doctor->gpu.address, doctor->gpu.address, true);
        check_iommu(out, doctor->gpu.address, doctor->gpu.address, peer_to_peer);
    }
}
