// The real data plane on two cabled ConnectX ports, with a queue of our own at the far end of both:
// probe -> one port -> cable -> the other port -> probe.
#pragma once

#include "daemon/engine/engine.h"
#include "daemon/ports/plain/host_end.h"
#include "daemon/ports/ports.h"

struct probe_setup {
    const char *const *interfaces;
    const struct device *device;
    bool host_memory, cpu_doorbell, timed;
};

struct probe {
    struct spec *spec;
    struct ports ports;
    struct engine *engine;
    struct host_end end;
    u8 *buffers;
    u32 offered, returned;
};

// Call probe_close even after a failure.
bool probe_open(struct probe *probe, struct probe_setup setup, struct error *error);
void probe_close(struct probe *probe);

// Sends numbered frames of many lengths out of one side. Each must arrive whole and in order, with
// a time stamp that does not go back.
bool probe_exchange(struct probe *probe, u32 side, u32 frames, struct error *error);

// Sends a frame out of the first side at a time a little ahead, and checks that it waited.
bool probe_timed_send(struct probe *probe, double *held_ms, struct error *error);

// One of a port's own figures, such as "doorbell_proxy".
long long probe_port_figure(const struct probe *probe, const char *key);
