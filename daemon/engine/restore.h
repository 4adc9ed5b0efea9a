// Fills a new flow table from the mirror of an earlier one, which may have had another size.
#pragma once

#include "daemon/engine/mirror_file.h"

// A bit for each of today's ports, given by their IDs, on which the mirror has flows to restore.
u32 restore_ports(const struct mirror_file *saved, const u32 *port_ids);

// The table is empty, lies in host memory, has the mirror's secret, and no worker uses it yet. Its
// own mirror is written too. `now_s` is by the clock of the engine that will run it.
void restore_flows(const struct flow_table *table, const struct mirror_file *saved,
                   const u32 *port_ids, u32 flow_timeout_s, u32 now_s);

// Writes zeros to the pages of the table that restoring the mirror will use.
void restore_touch(const struct flow_table *table, const struct mirror_file *saved);
