// Chooses which multiprocessors are to run the readers, the owners and the ends.
//
// The 16 or 18 multiprocessors of a GPC share an instruction cache, which the owners' code alone
// overfills. A reader or two among a GPC's owners make those a quarter slower, and a receiver or a
// sender a tenth. Packets are sent in order, so the slowest owner holds up all. Readers and ends
// therefore go together, in GPCs that have few owners.
#pragma once

#include "kernels/abi/placement.h"

// Sets `kinds` from `first`. `clusters` has the multiprocessors on which the blocks of so many
// clusters have run.
void placement_choose(struct placement *placement, const u8 *clusters, u32 cluster_count,
                      u32 cluster_blocks, u32 sm_count);
