// DPDK's environment abstraction layer, which a process starts once for all its ports.
#pragma once

#include "daemon/ports/ports.h"

// Derives the arguments from the dpdk ports and the machine. Their pools need `pool_bytes`.
bool eal_start(struct ports *ports, size_t pool_bytes, struct error *error);

// Frees all DPDK's memory, the pools included. Does nothing unless it was started.
void eal_stop(void);

// Gives the calling thread mempool caches, if it has none yet.
void eal_adopt_thread(void);
