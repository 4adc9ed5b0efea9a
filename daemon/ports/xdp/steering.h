// Loads and attaches one port's XDP program.
#pragma once

#include "daemon/ports/interface.h"
#include "daemon/ports/ports.h"
#include "kernels/abi/steering.h"

// A zeroed struct is not loaded.
struct steering {
    struct bpf_object *object;
    bool changing; // the program holds the old rules and the new
    bool attached;
    int link;
    bool generic; // generic XDP, since the kernel driver has no native support
};

bool has_xdp_program(u32 interface_index);

bool steering_load(struct steering *steering, const struct port *port, struct error *error);
bool steering_add_socket(struct steering *steering, u32 queue, int socket, struct error *error);

void steering_remove_socket(struct steering *steering, u32 queue);

// See ports_begin_steering. Where the port's matches stay the same, these do nothing.
bool steering_begin_change(struct steering *steering, const struct port *port,
                           const struct spec *next, struct error *error);
void steering_end_change(struct steering *steering, bool switched);

// Attaches by a BPF link, so that Linux detaches the program when the process ends.
bool steering_attach(struct steering *steering, const struct interface *interface, bool native_only,
                     struct error *error);
void steering_detach(struct steering *steering);
void steering_unload(struct steering *steering);

u64 steering_count_of(const struct steering *steering, enum steering_counter counter);
