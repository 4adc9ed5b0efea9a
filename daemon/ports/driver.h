// What a port driver provides. The optional functions may be NULL.
#pragma once

#include <stdio.h>

#include "daemon/base/findings.h"
#include "daemon/ports/ports.h"

// Unmatched packets that a driver left to the host, so that no worker counted them.
struct port_bypass {
    u64 packets, bytes;
};

// What a port will ask of the machine, as far as can be told without opening it.
struct port_needs {
    const char *pci_address; // for a port that names no interface
    u32 queues;
    u32 most_mtu;        // the highest MTU that its interface may have, or 0 for any
    size_t buffer_bytes; // a lower bound
    bool pins_buffers;   // the buffers count as locked memory
    // Not 0 if the driver maps hugepages for a heap of its own: what that needs beside the buffers.
    u32 heap_spare_mib;
    bool hugepages; // it cannot start without them
    bool gpu_memory, gpu_doorbell;
    bool peermem; // it registers GPU memory by address, which takes nvidia-peermem and not dmabuf
    bool net_capabilities; // CAP_NET_RAW and CAP_NET_ADMIN
    bool loads_bpf;
};

// The state in which a port finds its interface.
struct link_shape {
    u32 queues, mtu;
};

struct driver {
    const char *name;
    const char *const *keys;
    const char *unmatched_fate; // under `unmatched: host`; it completes "unmatched traffic ..."
    bool is_offline;            // its connections end with the run, so their state is not saved
    bool in_pool; // its buffers are chunks of the ports' common pool, and not memory of its own

    // Reads its keys into port->options and port->summary. `spec` holds the earlier ports.
    void (*read)(struct reader *reader, const struct node *node, const struct spec *spec,
                 struct port_spec *port);
    // Optional: warnings that depend on the pipelines.
    void (*warn)(struct reader *reader, const struct port_spec *port);

    // Optional: adds lines about the port to the plan.
    void (*describe)(const struct spec *spec, u32 port, FILE *out);

    // Optional. Only the device's kind and layout count.
    struct port_needs (*needs)(const struct port_spec *port, const struct device *device,
                               struct link_shape link);

    // Optional: for `gpuwire doctor`, checks that the device suits the driver. Changes nothing.
    void (*diagnose)(const struct port_spec *port, const struct port_needs *needs,
                     struct findings *out);

    // Sets the port's state, and what it needs and offers.
    bool (*prepare)(struct port *port, struct error *error);
    // For a driver in the pool: the chunks that the port needs, once all ports are prepared.
    u32 (*count_chunks)(const struct ports *ports, struct port *port);
    // Adds the queues of all its ports to the queue map. They may share things, hence one call.
    bool (*open)(struct ports *ports, struct error *error);
    // Lets packets in, now that the workers run.
    bool (*start)(struct port *port, struct error *error);
    // Optional: see struct queue map.
    bool (*serve)(struct port *port, u32 worker);
    // Optional: a port without it is always PORT_RUNNING.
    enum port_progress (*check)(struct port *port, struct error *error);
    // Optional: adds its own samples.
    struct port_bypass (*report)(const struct port *port, struct vector *samples);
    // Optional: whether a reload must leave the port's flow rules as they are.
    bool (*has_rules_in_device)(const struct port *port);
    // Optional: see ports_begin_steering. The end also follows another port's failure to begin.
    bool (*begin_steering)(struct port *port, const struct spec *next, struct error *error);
    void (*end_steering)(struct port *port, bool switched);
    // See ports_recover; for all its ports. Resuming is optional.
    bool (*recover)(struct ports *ports, struct error *error);
    bool (*resume)(struct port *port, struct error *error);
    // Lets no more packets in.
    void (*stop)(struct port *port);
    // Undoes whatever was done to all its ports, from any point. The workers have ended.
    bool (*close)(struct ports *ports, struct error *error);
};

#define DRIVERS(X) X(mlx5) X(xdp) X(dpdk) X(pcap)

#define X(name) DRIVER_##name,
enum { DRIVERS(X) DRIVER_COUNT };
#undef X

#define X(name) extern const struct driver name##_driver;
DRIVERS(X)
#undef X

extern const struct driver *const drivers[DRIVER_COUNT];

// Visits the ports of one driver that have been prepared, at least in part.
// NOLINTBEGIN(bugprone-macro-parentheses): `port` is being declared
#define FOR_EACH_PORT(port, ports, its_driver)                         \
    for (struct port *port = next_port(ports, its_driver, NULL); port; \
         (port) = next_port(ports, its_driver, port))

// NOLINTEND(bugprone-macro-parentheses)

struct port *next_port(struct ports *ports, const struct driver *driver, struct port *after);

// Gives the port's queue number `index` to a worker. The first to reach a worker also sends for it.
bool port_add_queue(struct ports *ports, const struct port *port, u32 index,
                    const struct queue *queue, struct error *error);

// Gives a worker a queue that only sends for one line, and whose bounce slots are that one's pool.
bool port_add_timed_queue(struct ports *ports, const struct port *port, u32 worker, u32 line,
                          const struct queue *queue, struct error *error);

// For a queue that sends from the pool.
struct dma_range ports_dma_range_of_pool(const struct ports *ports, const u8 *bounce,
                                         u32 slot_bytes);

// Fails if a page that `config` responds with exceeds the port's MTU.
bool port_check_pages(const struct port *port, const struct port_spec *config, struct error *error);

// Fails if the engine is a GPU that a NIC must not write to while a kernel runs.
bool port_check_gpu_memory(const struct port *port, struct error *error);

void port_report_gpu_memory(const struct port *port, bool in_use, struct vector *samples);

// Adds a sample for packets lost before a worker saw them, or after it sent them.
void port_report_loss(const struct port *port, const char *cause, u64 packets,
                      struct vector *samples);

// Has the port follow the link and the MTU of a Linux interface, whose MTU is now `mtu`.
void port_follow_interface(struct port *port, u32 index, const char *name, u32 mtu);

// For a driver's `check`; both log a change. A stalled device has taken no frame for the send
// timeout, though its link is up.
void port_note_removal(struct port *port);
void port_note_stall(struct port *port, bool stalled);

void port_report_link(const struct port *port, struct vector *samples);

// In `recover`: `handed_over` is the low bits of the number of packets that the old engine took, or
// that now go with their rings.
void port_recount(struct port *port, u32 handed_over);
