// What a spec says of a dpdk port. Nothing here starts DPDK.
#pragma once

#include "daemon/config/spec.h"

// For descriptor rings, the pools' own rings, and whatever else drivers allocate.
enum { DPDK_SPARE_MIB = 64 };

// A frame lies in one mbuf, whose size is a 16-bit number.
enum { DPDK_MAX_MTU = 64000 };

struct dpdk_options {
    const char *name;   // a PCI address in full, or a virtual device's name
    const char *device; // the name, and then the driver's own arguments
    bool on_pci;
    bool gpu_memory; // the same on all dpdk ports
    u32 eal_arg_count;
    const char **eal_args;
};

extern const struct config_option dpdk_keys[];
void dpdk_read(struct reader *reader, const struct node *node, const struct spec *spec,
               struct port_spec *port);

// Whether it is a capture file, which unlike a wire loses nothing by waiting.
bool dpdk_reads_file(const struct dpdk_options *options);
