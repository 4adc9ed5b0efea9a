// The state of a dpdk port, and the parts of its driver.
#pragma once

#include "daemon/ports/dpdk/relay.h"
#include "daemon/ports/driver.h"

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

// One DPDK Ethernet device. A zeroed struct is closed.
struct ethdev {
    bool found, started;
    bool was_promiscuous, undo_promiscuous;
    bool isolated; // it receives only what its flow rules take
    u32 flow_count;
    struct interface *promiscuous; // see flows.c
    u16 id;
    struct rte_eth_dev_info info;
    struct rte_eth_rss_conf rss; // without hash fields if the device does not spread by flow
};

struct dpdk_port {
    struct ethdev device;
    struct pool_shape received, host; // the pool that receives, and the pool in the memzone
    struct external external;         // only the first port's is used
    struct relay *relays;             // one for each queue
    atomic_bool serving;              // the workers run before the device does
};

// See struct driver. Nothing here starts DPDK.
extern const struct config_option dpdk_keys[];
void dpdk_read(struct reader *reader, const struct node *node, const struct spec *spec,
               struct port_spec *port);
struct port_needs dpdk_needs(const struct port_spec *port, const struct device *device,
                             struct link_shape link);
void dpdk_diagnose(const struct port_spec *port, const struct port_needs *needs,
                   struct findings *out);

// Fails if a PCI device is missing, or cannot receive into the port's memory. It needs no EAL.
bool dpdk_check_device(const struct port *port, struct error *error);
// Says why no driver took a PCI device, as far as the machine shows, and returns false.
bool dpdk_fail_unclaimed(const struct port *port, struct error *error);

// Derives the arguments from the dpdk ports and the machine. Their pools need `pool_bytes`. A later
// call keeps those arguments, and releases the devices and the pools of the ports that have closed.
bool eal_start(struct ports *ports, size_t pool_bytes, struct error *error);
void eal_note_closed(struct rte_device *device);

bool ethdev_find(struct ethdev *device, const struct port *port, struct error *error);
bool ethdev_configure(struct ethdev *device, const struct port *port, struct error *error);
bool ethdev_add_queue(struct ethdev *device, u16 queue, struct rte_mempool *pool,
                      struct error *error);
// Starts the device with its flow rules, in promiscuous mode. If a Linux interface is behind it,
// the port follows that interface's link and MTU.
bool ethdev_start(struct ethdev *device, struct port *port, struct error *error);
// Closes the device, however far it was opened.
void ethdev_close(struct ethdev *device);

// A memif server that was killed may have left its socket's file, which would block this one.
void memif_remove_dead_socket(const struct dpdk_options *options);
// If the device is a memif, keeps the relay's bursts apart from the arrival and departure of peers.
void memif_guard(const struct ethdev *device, struct relay *relay);
// Closes the memif devices. No relay may be served any more.
void memif_close_all(struct ports *ports);

// Installs the port's matches as rte_flow rules. Logs the cause and returns false on a refusal.
bool flows_install(struct ethdev *device, const struct port *port);
void flows_remove(struct ethdev *device);
