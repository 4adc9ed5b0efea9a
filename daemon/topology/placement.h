// Keeps the daemon's GPU, threads and buffers near its NICs. What cannot be placed is left to
// Linux.
#pragma once

#include "daemon/base/words.h"
#include "daemon/topology/nics.h"

struct placement {
    int node;                  // or NO_NODE
    struct phrase description; // names the node and why it was chosen, or says why there is none
    bool binds;                // a node was chosen, and the machine has several
    u32 threads;               // polling threads
    u32 local_cpus;            // the node's CPUs that the process may use
    size_t hugepage_bytes;     // reserved hugepages that buffers may take
};

// Changes nothing. `gpu` is NULL under the CPU engine.
struct placement placement_plan(hwloc_topology_t topology, const struct port_sites *sites,
                                const struct device *device, hwloc_obj_t gpu);

// Whether the node has a CPU for each polling thread. Sharing a CPU costs more than running on
// another node.
bool placement_has_room(const struct placement *placement);

// As device_choose, but where the request names no GPU, nearer ones are tried first.
bool placement_choose_device(const struct spec *spec, struct device_request request,
                             struct device *device, struct error *error);

// Places the calling thread, and so the threads and buffers that it goes on to make. Logs one line.
void placement_apply(const struct spec *spec, const struct device *device);
