// Mappings of host memory.
#pragma once

#include <stddef.h>

#include "lib/error.h"

// Whole pages, of a kind that can be shared with a NIC and a GPU.
struct region {
    void *start;
    size_t bytes;
};

enum { HUGEPAGE_BYTES = 2 << 20, GPU_PAGE_BYTES = 64 * 1024 };

// Lets later regions of a hugepage or more take this much of the reserved hugepages between them.
// Other regions have ordinary pages. Not for use while another thread maps regions.
void region_allow_hugepages(size_t bytes);

bool region_map(struct region *region, size_t bytes, struct error *error);
// Never in reserved hugepages, which would all be cleared at once. For what is seldom used whole.
bool region_map_lazily(struct region *region, size_t bytes, struct error *error);
void region_unmap(struct region *region);
size_t round_up(size_t value, size_t multiple);
size_t power_of_two_from(size_t value);
