#include "lib/region.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_COLLAPSE // from Linux 6.1
#define MADV_COLLAPSE 25
#endif

static size_t hugepage_allowance;

void region_allow_hugepages(size_t bytes) {
    hugepage_allowance = bytes;
}

// mmap and memfd_create take the size of a hugepage in the same form.
#define HUGEPAGE_SIZE_FLAG (__builtin_ctz(HUGEPAGE_BYTES) << MAP_HUGE_SHIFT)

// `file` is -1 for anonymous memory.
static bool map_hugepages(struct region *region, size_t bytes, int file) {
    bytes = round_up(bytes, HUGEPAGE_BYTES);
    if (bytes > hugepage_allowance)
        return false;
    int flags =
        file >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | HUGEPAGE_SIZE_FLAG;
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, file, 0);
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

static bool fail_mapping(size_t bytes, struct error *error) {
    fail(error, "cannot map %zu MiB: %s", bytes >> 20, strerror(errno));
    return false;
}

bool region_map(struct region *region, size_t bytes, struct error *error) {
    return (bytes >= HUGEPAGE_BYTES && map_hugepages(region, bytes, -1)) ||
           region_map_lazily(region, bytes, error);
}

bool region_map_lazily(struct region *region, size_t bytes, struct error *error) {
    bytes = round_up(bytes ? bytes : 1, (size_t)getpagesize());
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return fail_mapping(bytes, error);
    // Only advice: huge pages spare the IOMMU and the GPU most of their address translations.
    madvise(start, bytes, MADV_HUGEPAGE);
    *region = (struct region){start, bytes};
    return true;
}

static int create_file(size_t bytes, unsigned flags) {
    int file = memfd_create("gpuwire-buffers", MFD_CLOEXEC | flags);
    if (file < 0 || ftruncate(file, (off_t)bytes) == 0)
        return file;
    close(file);
    return -1;
}

// A transparent hugepage of a file can lie only at an address that is aligned like its offset.
static bool reserve_aligned(struct region *region, size_t bytes, struct error *error) {
    char *start = mmap(NULL, bytes + HUGEPAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return fail_mapping(bytes, error);
    size_t skipped = round_up((size_t)start, HUGEPAGE_BYTES) - (size_t)start;
    munmap(start, skipped);
    munmap(start + skipped + bytes, HUGEPAGE_BYTES - skipped);
    *region = (struct region){start + skipped, bytes};
    return true;
}

// By default Linux ignores MADV_HUGEPAGE for shared memory. It does obey MADV_COLLAPSE, wherever
// one small page is there to start from.
bool region_replace(struct region region, int file, struct error *error) {
    if (mmap(region.start, region.bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) ==
        MAP_FAILED)
        return fail_mapping(region.bytes, error);
    for (size_t offset = 0; offset < region.bytes; offset += HUGEPAGE_BYTES)
        madvise((char *)region.start + offset, 1, MADV_POPULATE_WRITE);
    madvise(region.start, region.bytes, MADV_COLLAPSE);
    return madvise(region.start, region.bytes, MADV_POPULATE_WRITE) == 0 ||
           fail_mapping(region.bytes, error);
}

int region_map_shareable(struct region *region, size_t bytes) {
    struct error ignored;
    bytes = round_up(bytes, HUGEPAGE_BYTES);
    *region = (struct region){0};
    int file = create_file(bytes, MFD_HUGETLB | HUGEPAGE_SIZE_FLAG);
    if (file >= 0 && map_hugepages(region, bytes, file))
        return file;
    if (file >= 0)
        close(file);
    file = create_file(bytes, 0);
    if (file < 0)
        return -1;
    if (reserve_aligned(region, bytes, &ignored) && region_replace(*region, file, &ignored))
        return file;
    region_unmap(region);
    close(file);
    return -1;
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
