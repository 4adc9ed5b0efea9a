// Keeps the daemon's GPU, threads and buffers near its NICs. What cannot be placed is left to
// Linux.
#pragma once

#include "daemon/base/words.h"
#include "daemon/topology/nics.h"

struct placement {
    int node;              // or NO_NODE
    struct phrase anchor;  // what is on that node, or why there is none
    bool binds;            // there is a node, and others to keep away from
    u32 threads;           // that poll
    u32 local_cpus;        // of the node's, those that the process may use
    size_t hugepage_bytes; // that buffers may take
};

// Changes nothing. `gpu` is NULL under the CPU engine.
struct placement placement_plan(hwloc_topology_t topology, const struct port_sites *sites,
                                const struct device *device, hwloc_obj_t gpu);

// Threads that share a CPU lose more than threads on a far node do.
bool placement_has_room(const struct placement *plan);

// As device_choose, but where the request names no GPU, nearer ones are tried first.
bool placement_choose_device(const struct spec *spec, struct device_request request,
                             struct device *device, struct error *error);

// Places the calling thread, and so the threads and buffers that it goes on to make. Logs one line.
void placement_apply(const struct spec *spec, const struct device *device);
