// One DPDK Ethernet device, from probing to closing.
#pragma once

#include <rte_ethdev.h>

#include "daemon/ports/ports.h"

// A zeroed struct is closed.
struct ethdev {
    bool found, started;
    bool was_promiscuous, undo_promiscuous;
    bool isolated; // it receives only what its flow rules take
    u32 flow_count;
    u16 id;
    struct rte_eth_dev_info info;
    struct rte_eth_rss_conf rss; // without hash fields if the device does not spread by flow
};

// Needs no EAL, and so can say what is wrong before that starts.
bool ethdev_check_present(const struct port *port, struct error *error);

bool ethdev_find(struct ethdev *device, const struct port *port, struct error *error);
bool ethdev_configure(struct ethdev *device, const struct port *port, struct error *error);
bool ethdev_add_queue(struct ethdev *device, u16 queue, struct rte_mempool *pool,
                      struct error *error);
bool ethdev_start(struct ethdev *device, struct error *error);
void ethdev_stop(struct ethdev *device);

// Turns on promiscuous mode.
bool ethdev_set_promiscuous(struct ethdev *device, struct error *error);

// Closes the device, however far it was opened.
void ethdev_close(struct ethdev *device);

// If the device is backed by a Linux interface, has the port follow that interface's link and MTU.
void ethdev_follow_interface(const struct ethdev *device, struct port *port);
