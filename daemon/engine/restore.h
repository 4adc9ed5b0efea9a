// Fills a new flow table from the mirror of an earlier one, which may have had another size.
#pragma once

#include "daemon/engine/mirror_file.h"

// The entries of a mirror that are worth restoring.
struct saved_flows {
    const struct mirror_file *file;
    struct vector slots; // of u32, in order
    u32 newest;          // the time of the latest entry
};

// Nothing may write to the mirror any more. The caller frees `slots`.
struct saved_flows restore_survey(const struct mirror_file *file);

// Returns a bit for each current port, given by its ID, on which the mirror has something to
// restore.
u32 restore_ports(const struct saved_flows *saved, const u32 *port_ids);

// The table must be empty, in host memory, keyed with the saved secret, and not yet in use. The
// table's own mirror is written too. `now_s` is by the clock of the engine that will use the table.
// Returns for each bucket whether it has changed, in an array that the caller frees.
bool *restore_flows(const struct flow_table *table, const struct saved_flows *saved,
                    const u32 *port_ids, u32 flow_timeout_s, u32 now_s);

// Faults in the pages of the table that restore_flows will use, by writing zeros to them.
void restore_touch(const struct flow_table *table, const struct mirror_file *saved);
