// The ports of a running daemon.
#pragma once

#include "daemon/engine/wiring.h"
#include "daemon/spec/spec.h"

enum port_progress { PORT_RUNNING, PORT_FINISHED, PORT_FAILED };

struct port {
    const struct port_spec *config;
    const struct spec *spec;
    const struct device *device;
    u32 index;

    u32 held_slots; // that each queue has after its bounce slots, for the lines to this port

    // Set by the driver's `prepare`.
    void *state;
    u32 queues;
    bool queues_fixed; // it cannot add a send queue for every worker
    u32 mtu;
    bool lines_have_queues; // the driver adds a send queue for each, with its pool
    u32 least_chunk_bytes;  // these two for a driver that is in the pool
    u32 chunk_count;

    // Set before the driver's `open`.
    u8 *buffers;           // its chunks
    u32 bounce_slot_bytes; // for struct reach
};

struct ports {
    u32 count;
    struct port all[MAX_PORTS];
    struct wiring wiring;
    // One mapping, so that frames pass between the ports that use it without a copy.
    struct region pool;
    u32 chunk_bytes;
};

// Call ports_close even after a failure.
bool ports_open(struct ports *ports, const struct spec *spec, const struct device *device,
                struct error *error);
bool ports_start(struct ports *ports, struct error *error);
// PORT_FINISHED once every port has.
enum port_progress ports_check(struct ports *ports, struct error *error);
void ports_stop(struct ports *ports);
bool ports_close(struct ports *ports, struct error *error);
