// The ports of a running daemon.
#pragma once

#include <net/if.h>

#include "daemon/config/spec.h"
#include "daemon/engine/device.h"
#include "daemon/engine/schedules.h"

enum port_progress { PORT_RUNNING, PORT_FINISHED, PORT_FAILED };

enum link_state { LINK_UP, LINK_DOWN, LINK_GONE };

enum { MAX_PORT_QUEUES = 256 };

struct port {
    const struct port_spec *config; // as it was opened
    const struct spec *spec;        // that is in force
    const struct device *device;
    u32 index;

    u32 held_slots; // that each queue has after its bounce slots, for the lines to this port

    // Set by the driver's `prepare`.
    void *state;
    u32 queues;
    u32 send_queues;        // 0 if it can add one for every worker
    u32 mtu;                // later follows its interface's
    u32 most_mtu;           // that its buffers hold, if that is more
    bool lines_have_queues; // the driver adds a send queue for each, with its pool

    // The same, for a driver that is in the pool.
    u32 least_chunk_bytes;
    u32 send_slots; // how many of other ports' buffers one of its queues can keep waiting

    // See port_follow_interface. The index is 0 for a port without one.
    u32 interface_index;
    char interface_name[IFNAMSIZ];
    u32 interface_mtu, first_interface_mtu;

    // Set before the driver's `open`.
    u32 chunk_count;
    u8 *buffers;           // its chunks
    u32 bounce_slot_bytes; // for struct dma_range

    u8 queue_places[MAX_PORT_QUEUES]; // of each among its worker's
    enum link_state link;
    bool stalled; // see port_note_stall

    // For a device with a link state of its own, which the driver's `check` reads.
    bool device_down;
    bool refuses_when_down; // so the workers need not drop, which goes on a little after an outage

    // After a failure of the engine.
    u64 counted; // packets that it had taken from the port, as far as is known
    u64 lost_in_failover;
    bool recounted; // the driver has set that
};

struct ports {
    u32 count;
    struct port all[MAX_PORTS];
    struct queue_map queue_map;
    struct port_states *states; // see links.h
    // One mapping, so that frames pass between the ports that use it without a copy.
    struct region pool;
    u32 chunk_bytes;
    bool recovering; // queues that are added replace those of their number
};

// Maps zeroed memory that both a NIC and the workers can reach: on `gpu`, or if that is NULL, on
// the host. The queue map owns host memory; the caller frees GPU memory, even after a failure.
bool map_packet_memory(struct queue_map *queue_map, const struct device *gpu, size_t bytes,
                       struct region *memory, struct error *error);

// Call ports_close even after a failure.
bool ports_open(struct ports *ports, const struct spec *spec, const struct device *device,
                struct error *error);
bool ports_start(struct ports *ports, struct error *error);
// PORT_FINISHED once every port has.
enum port_progress ports_check(struct ports *ports, struct error *error);
void ports_stop(struct ports *ports);
bool ports_close(struct ports *ports, struct error *error);

// A reload. Fails if the spec asks of the ports what they were not opened for.
bool ports_allow(const struct ports *ports, const struct spec *next, struct error *error);
// While the workers switch, they get only the packets that both programs take, and the host the
// rest. So no packet reaches a program that has no pipeline for it.
bool ports_begin_steering(struct ports *ports, const struct spec *next, struct error *error);
void ports_end_steering(struct ports *ports, const struct spec *next);

// Once an engine has died, makes the queue map fit for one on `device`. `counted` has for each port
// the packets that the old one counted. Resuming follows the new one's start.
bool ports_recover(struct ports *ports, const struct device *device, const u64 *counted,
                   struct error *error);
bool ports_resume(struct ports *ports, struct error *error);
