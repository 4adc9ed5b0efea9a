#include "lib/region.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static size_t hugepage_allowance;

void region_allow_hugepages(size_t bytes) {
    hugepage_allowance = bytes;
}

static bool map_hugepages(struct region *region, size_t bytes) {
    bytes = round_up(bytes, HUGEPAGE_BYTES);
    if (bytes > hugepage_allowance)
        return false;
    int flags =
        MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | __builtin_ctz(HUGEPAGE_BYTES) << MAP_HUGE_SHIFT;
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (start == MAP_FAILED)
        return false;
    // A cgroup's limit shows only when a page is first touched, and a store would get SIGBUS.
    if (madvise(start, bytes, MADV_POPULATE_WRITE) != 0) {
        munmap(start, bytes);
        return false;
    }
    hugepage_allowance -= bytes;
    *region = (struct region){start, bytes};
    return true;
}

bool region_map(struct region *region, size_t bytes, struct error *error) {
    return (bytes >= HUGEPAGE_BYTES && map_hugepages(region, bytes)) ||
           region_map_lazily(region, bytes, error);
}

bool region_map_lazily(struct region *region, size_t bytes, struct error *error) {
    bytes = round_up(bytes ? bytes : 1, (size_t)getpagesize());
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return fail(error, "cannot map %zu MiB: %s", bytes >> 20, strerror(errno));
    // Only advice: huge pages spare the IOMMU and the GPU most of their address translations.
    madvise(start, bytes, MADV_HUGEPAGE);
    *region = (struct region){start, bytes};
    return true;
}

void region_unmap(struct region *region) {
    if (region->start)
        munmap(region->start, region->bytes);
    *region = (struct region){0};
}

size_t round_up(size_t value, size_t multiple) {
    return (value + multiple - 1) / multiple * multiple;
}

size_t power_of_two_from(size_t value) {
    size_t power = 1;
    while (power < value)
        power *= 2;
    return power;
}
