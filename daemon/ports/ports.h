// The ports of a running daemon.
#pragma once

#include <net/if.h>

#include "daemon/config/spec.h"
#include "daemon/engine/device.h"
#include "daemon/engine/schedules.h"
#include "daemon/ports/nic_losses.h"

enum port_progress { PORT_RUNNING, PORT_FINISHED, PORT_FAILED };

enum link_state { LINK_UP, LINK_DOWN, LINK_GONE };

enum { MAX_PORT_QUEUES = 256 };

struct port {
    const struct port_spec *config; // from the spec that the port was opened with
    const struct spec *spec;        // the spec in force, which a reload replaces
    const struct device *device;
    u32 index;
    const struct takeover *takeover; // NULL unless it is being taken over

    u32 scheduled_slots; // after each queue's bounce slots, for frames that wait for their time

    // Set by the driver's `prepare`.
    void *state;
    u32 queues;
    u32 send_queues;       // 0 if it can add one for every worker
    u32 mtu;               // follows the interface's MTU from then on
    u32 max_mtu;           // the highest MTU that its buffers allow
    bool has_timed_queues; // the driver adds a send queue for each schedule

    // Also set by `prepare`, if the driver uses the shared pool.
    u32 min_chunk_bytes;
    u32 send_slots; // how many of other ports' buffers one of its queues can keep waiting

    // See port_follow_interface. The index is 0 for a port without one.
    u32 interface_index;
    char interface_name[IFNAMSIZ];
    u32 interface_mtu, first_interface_mtu;

    // Set before the driver's `open`.
    u32 chunk_count;
    u8 *buffers;           // its chunks
    u32 bounce_slot_bytes; // for struct gw_dma_range

    u8 queue_indices[MAX_PORT_QUEUES]; // each queue's index among its worker's queues
    _Atomic enum link_state link;
    bool stalled;             // see port_note_stall
    bool has_rules_in_device; // so a reload must leave its flow rules as they are
    struct nic_losses nic_losses;

    // For a device with a link state of its own, which the driver's `check` reads.
    bool device_down;
    // The device refuses frames while down, so the workers need not drop them, which they would
    // keep doing briefly after the link is back.
    bool refuses_when_down;

    // See partners.h.
    bool held_down;
    u64 negotiates_until_ns;

    // After a failure of the engine.
    u64 counted; // packets from this port that the failed engine is known to have counted
    u64 lost_in_failover;
    bool recounted; // the driver has set lost_in_failover
};

struct ports {
    u32 count;
    struct port all[MAX_PORTS];
    struct queue_map queue_map;
    struct port_states *states; // see links.h
    // One mapping, so that frames pass between the ports that use it without a copy.
    struct region pool;
    int pool_file; // that backs it, for an upgrade to pass on; or -1
    u32 chunk_bytes;
    bool recovering; // an added queue replaces the old queue with the same index
    // Optional: a recovery that takes long calls it, to show that it is still under way.
    void (*keep_alive)(void);
};

// Maps zeroed memory that both a NIC and the workers can reach: on `gpu`, or if that is NULL, on
// the host. The queue map owns host memory; the caller frees GPU memory, even after a failure.
bool map_packet_memory(struct queue_map *queue_map, const struct device *gpu, size_t bytes,
                       struct region *memory, struct error *error);

// Call ports_close even after a failure.
bool ports_open(struct ports *ports, const struct spec *spec, const struct device *device,
                struct error *error);
bool ports_start(struct ports *ports, struct error *error);
// Polls the drivers. Returns PORT_FINISHED once every port has finished.
enum port_progress ports_check(struct ports *ports, struct error *error);
void ports_stop(struct ports *ports);
bool ports_close(struct ports *ports, struct error *error);

// For a reload: fails if `next` needs something that the ports were not opened with.
bool ports_allow(const struct ports *ports, const struct spec *next, struct error *error);
// Call these around a switch of programs. In between, the workers get only the packets that both
// programs match, and the host gets the rest. So no packet reaches a program that has no pipeline
// for it.
bool ports_begin_steering(struct ports *ports, const struct spec *next, struct error *error);
void ports_end_steering(struct ports *ports, const struct spec *next);

// After an engine has failed, rebuilds the queue map for a new engine on `device`. `counted` holds,
// for each port, the packets that the failed engine counted. Call ports_resume once the new engine
// runs.
bool ports_recover(struct ports *ports, const struct device *device, const u64 *counted,
                   struct error *error);
bool ports_resume(struct ports *ports, struct error *error);
