// DPDK's environment abstraction layer, which a process starts once for all its ports.
//
// It lasts, with the pools, until the process ends. rte_eal_cleanup would unmap memory that the
// interrupt thread still reads, and with these arguments there are no files for it to remove.
#pragma once

#include "daemon/ports/ports.h"

// Derives the arguments from the dpdk ports and the machine. Their pools need `pool_bytes`.
bool eal_start(struct ports *ports, size_t pool_bytes, struct error *error);

// Gives the calling thread mempool caches, if it has none yet.
void eal_register_thread(void);
