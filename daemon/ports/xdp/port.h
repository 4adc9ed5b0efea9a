// The state of an xdp port, and the parts of its driver.
#pragma once

#include "daemon/ports/driver.h"
#include "daemon/ports/interface.h"
#include "daemon/ports/xdp/sender.h"
#include "kernels/abi/steering.h"

// The port's XDP program. A zeroed struct is not loaded.
struct steering {
    struct bpf_object *object;
    bool changing; // the program holds the old rules and the new
    bool attached;
    int link;
    bool generic; // generic XDP, since the kernel driver has no native support
};

struct port_queue {
    struct xdp_socket socket;
    struct xdp_sender sender; // used in copy mode only
};

struct xdp_port {
    struct interface interface;
    struct steering steering;
    struct port_queue *queues;
    u32 queue_chunks; // receive buffers for each queue, which its bounce slots follow
    bool bounces_whole_frames;
    u64 no_buffer_before; // frames lost by sockets that a failover closed
    u64 unbound_seen;     // frames that had found no socket at the last check
    struct umem umem;     // only the first port's is used
};

// See struct driver. Where a reload keeps the port's matches, the steering calls do nothing.
void xdp_diagnose(const struct port_spec *port, const struct port_needs *needs,
                  struct findings *out);
bool xdp_begin_steering(struct port *port, const struct spec *next, struct error *error);
void xdp_end_steering(struct port *port, bool switched);

// These take the sockets of all xdp ports together, since they share one UMEM.
bool sockets_open(struct ports *ports, bool zero_copy, struct error *error);
bool sockets_add_queues(struct ports *ports, struct error *error);
void sockets_close(struct ports *ports);

bool has_xdp_program(u32 interface_index);

bool steering_load(struct steering *steering, const struct port *port, struct error *error);
bool steering_add_socket(struct steering *steering, u32 queue, int socket, struct error *error);
void steering_remove_socket(struct steering *steering, u32 queue);

// Attaches by a BPF link, so that Linux detaches the program when the process ends.
bool steering_attach(struct xdp_port *self, bool native_only, struct error *error);
void steering_detach(struct port *port);

u64 steering_count_of(const struct steering *steering, enum steering_counter counter);
