#include "daemon/base/memory_limits.h"

#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { KIB = 1024 };

// The start of one of the kernel's files, after a line break, so that every line follows one.
struct kernel_file {
    char text[8192];
};

// Empty if it cannot be read.
static struct kernel_file read_kernel_file(const char *folder, const char *name) {
    struct kernel_file file = {"\n"};
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    int fd = length < PATH_MAX ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return file;
    ssize_t got = read(fd, file.text + 1, sizeof file.text - 2);
    file.text[got > 0 ? got + 1 : 1] = '\0';
    close(fd);
    return file;
}

static size_t number_after(struct kernel_file file, const char *label, size_t absent) {
    const char *found = strstr(file.text, label);
    if (!found)
        return absent;
    char *end;
    size_t number = strtoull(found + strlen(label), &end, 10);
    return end > found + strlen(label) ? number : absent;
}

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

static size_t left_under_rlimit(int resource, const char *usage_label) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return SIZE_MAX;
    size_t used = KIB * number_after(read_kernel_file("/proc/self", "status"), usage_label, 0);
    return limit.rlim_cur - least(used, limit.rlim_cur);
}

size_t memory_left_to_map(void) {
    return least(left_under_rlimit(RLIMIT_AS, "\nVmSize:"),
                 left_under_rlimit(RLIMIT_DATA, "\nVmData:"));
}

static const struct cgroup_version {
    const char *before_path; // in /proc/self/cgroup
    const char *mount, *limit, *usage;
    const char *active_cache, *inactive_cache; // in memory.stat
} cgroup_versions[] = {
    {.before_path = "\n0::",
     .mount = "/sys/fs/cgroup",
     .limit = "memory.max",
     .usage = "memory.current",
     .active_cache = "\nactive_file ",
     .inactive_cache = "\ninactive_file "},
    {.before_path = ":memory:",
     .mount = "/sys/fs/cgroup/memory",
     .limit = "memory.limit_in_bytes",
     .usage = "memory.usage_in_bytes",
     .active_cache = "\ntotal_active_file ",
     .inactive_cache = "\ntotal_inactive_file "},
};

// A cgroup's usage includes the page cache, which Linux can reclaim.
static size_t left_in_cgroup(const struct cgroup_version *version, const char *folder) {
    size_t limit = number_after(read_kernel_file(folder, version->limit), "\n", SIZE_MAX);
    if (limit == SIZE_MAX)
        return limit;
    struct kernel_file stat = read_kernel_file(folder, "memory.stat");
    size_t used = number_after(read_kernel_file(folder, version->usage), "\n", 0);
    used -= least(used, number_after(stat, version->active_cache, 0) +
                            number_after(stat, version->inactive_cache, 0));
    return limit - least(used, limit);
}

// The limits of the process's own cgroup and of those above it all apply.
static size_t left_in_cgroups(const struct cgroup_version *version) {
    struct kernel_file memberships = read_kernel_file("/proc/self", "cgroup");
    const char *path = strstr(memberships.text, version->before_path);
    if (!path)
        return SIZE_MAX;
    path += strlen(version->before_path);
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%.*s", version->mount, (int)strcspn(path, "\n"), path);
    size_t left = left_in_cgroup(version, folder);
    for (char *slash; (slash = strrchr(folder + strlen(version->mount), '/'));) {
        *slash = '\0';
        left = least(left, left_in_cgroup(version, folder));
    }
    return left;
}

size_t memory_left_to_touch(void) {
    size_t in_machine =
        KIB * number_after(read_kernel_file("/proc", "meminfo"), "\nMemAvailable:", SIZE_MAX / KIB);
    return least(in_machine,
                 least(left_in_cgroups(&cgroup_versions[0]), left_in_cgroups(&cgroup_versions[1])));
}
