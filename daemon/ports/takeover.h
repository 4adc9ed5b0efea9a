// Passes running ports from one daemon to the next. Only xdp ports can be passed.
#pragma once

#include "daemon/ports/ports.h"
#include "lib/xdp_legacy.h"

struct port_legacy {
    char interface[IFNAMSIZ];
    u32 queues, mtu, mode; // as the spec gave them
    int sockets;           // the map of the program that is attached
    struct xdp_legacy xdp;
};

struct takeover {
    u32 count;
    struct port_legacy ports[MAX_PORTS];
};

// The AF_XDP sockets of all queues, port by port, and the file that holds their UMEMs.
struct passed_sockets {
    u32 count; // 0 if none are passed, and then `pool` means nothing
    int fds[MAX_PORTS * MAX_PORT_QUEUES];
    int pool;
    u32 layout; // a checksum of the rings' sizes, and of where the buffers lie in the pool
};

// The old daemon's side

// Fails if a port cannot be passed on. The descriptors are duplicates, for takeover_close.
bool takeover_describe(const struct ports *ports, struct takeover *takeover, struct error *error);
void takeover_close(struct takeover *takeover);

// The descriptors stay the ports'.
void ports_describe_sockets(const struct ports *ports, struct passed_sockets *sockets);

// Like ports_stop, but the ports drop what arrives, and leave none of it to the host.
void ports_bar(struct ports *ports);
// Once the workers have ended, gives Linux the last buffers that they have freed, which on a jumbo
// port are still on rings in between.
void ports_finish_queues(struct ports *ports);
// Closes the sockets, once the workers have ended. Those that were passed on stay bound.
void ports_release_queues(struct ports *ports);
// The packets that have found no socket.
u64 ports_count_unbound(struct ports *ports);

// Whether ports_close restores the interfaces' settings.
void ports_set_restores(struct ports *ports, bool restores);

// The new daemon's side

// Fails, and names the change, unless the spec has the same interfaces with the same settings.
bool takeover_suits(const struct takeover *takeover, const struct spec *spec, struct error *error);
const struct port_legacy *takeover_find(const struct takeover *takeover, const char *interface);

// The two halves of ports_open. The second needs the old daemon to have released the queues, and
// has the old XDP programs feed the new sockets until ports_start replaces them. `takeover` may be
// NULL.
bool ports_prepare(struct ports *ports, const struct spec *spec, const struct device *device,
                   const struct takeover *takeover, struct error *error);
bool ports_open_queues(struct ports *ports, struct error *error);

// Call it after ports_prepare, while the old daemon still runs. It takes the descriptors. Sockets
// that the ports cannot use are closed, so that ports_open_queues binds new ones.
bool ports_adopt_sockets(struct ports *ports, const struct passed_sockets *sockets,
                         struct error *error);
// Once the old daemon has released them: closes the adopted sockets unless all are idle.
void ports_check_adopted(struct ports *ports);
