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

// Sets how many bytes of reserved hugepages later regions may take in all. Only a region of at
// least one hugepage uses them. Not thread-safe.
void region_allow_hugepages(size_t bytes);

bool region_map(struct region *region, size_t bytes, struct error *error);
// Maps ordinary pages, which cost nothing until they are touched. For memory that is seldom all
// used.
bool region_map_lazily(struct region *region, size_t bytes, struct error *error);
// Like region_map, but of a file in memory, which another process can map too. Returns the file's
// descriptor, or -1.
int region_map_shareable(struct region *region, size_t bytes);
// Puts such a file of the same size in the place of the region's own.
bool region_replace(struct region region, int file, struct error *error);
void region_unmap(struct region *region);
size_t round_up(size_t value, size_t multiple);
size_t power_of_two_from(size_t value);
