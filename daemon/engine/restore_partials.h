// Marks the datagrams and QUIC ClientHellos that an earlier engine had passed in part, so that
// their other parts cannot complete them unseen.
#pragma once

#include "daemon/engine/mirror_file.h"

// These two are parts of restore_ports and restore_flows. `ports` has the current index of each
// saved port, or -1.
u32 restore_partial_ports(const struct mirror_file *saved, const int *ports);
void restore_partials(const struct datagram_tables *tables, const struct mirror_file *saved,
                      const int *ports, u32 now_s);

typedef bool restored_copier(const void *context, const void *start, size_t bytes);

// Calls `copy` for each part of the tables that restore_partials has written, until it fails.
bool restored_partials_copy(const struct datagram_tables *tables, restored_copier *copy,
                            const void *context);
