#include "daemon/base/system.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/region.h"

static const char *root(void) {
    const char *folder = getenv("GPUWIRE_SYSTEM_ROOT");
    return folder ? folder : "";
}

bool system_is_live(void) {
    return !*root();
}

// Declares `path`, below the root, from the arguments of the function that it stands in.
#define FORMAT_PATH()          \
    char name[PATH_MAX / 2];   \
    char path[PATH_MAX];       \
    FORMAT_INTO(name, format); \
    snprintf(path, sizeof path, "%.*s%s", PATH_MAX / 2, root(), name)

static struct system_text read_start(const char *path) {
    struct system_text file = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return file;
    for (ssize_t got;
         (got = read(fd, file.text + file.length, sizeof file.text - 1 - file.length)) > 0;)
        file.length += (size_t)got;
    close(fd);
    return file;
}

static struct system_text line_at(const char *start) {
    struct system_text line = {.length = strcspn(start, "\n")};
    memcpy(line.text, start, line.length);
    return line;
}

struct system_text system_bytes(const char *format, ...) {
    FORMAT_PATH();
    return read_start(path);
}

struct system_text system_first_line(const char *format, ...) {
    FORMAT_PATH();
    return line_at(read_start(path).text);
}

struct system_text system_field(const char *path, const char *key) {
    struct system_text file = system_bytes("%s", path);
    for (char *rest = file.text, *line; (line = strsep(&rest, "\n"));)
        if (strncmp(line, key, strlen(key)) == 0)
            return line_at(line + strlen(key) + strspn(line + strlen(key), " \t"));
    return line_at("");
}

u64 system_number(const char *format, ...) {
    FORMAT_PATH();
    return strtoull(read_start(path).text, NULL, 10);
}

struct system_text system_resolve(const char *format, ...) {
    FORMAT_PATH();
    char target[PATH_MAX];
    return line_at(realpath(path, target) ? target : "");
}

struct system_text system_link_name(const char *format, ...) {
    FORMAT_PATH();
    char target[PATH_MAX];
    return line_at(realpath(path, target) ? basename(target) : "");
}

bool system_allows(int mode, const char *format, ...) {
    FORMAT_PATH();
    return faccessat(AT_FDCWD, path, mode, AT_EACCESS) == 0;
}

glob_t system_glob(const char *format, ...) {
    FORMAT_PATH();
    glob_t found = {0};
    glob(path, 0, NULL, &found);
    return found;
}

const char *system_without_root(const char *path) {
    return path + strlen(root());
}

size_t system_free_hugepage_bytes(int node) {
    char folder[64] = "/sys/kernel/mm";
    if (node >= 0)
        snprintf(folder, sizeof folder, "/sys/devices/system/node/node%d", node);
    return HUGEPAGE_BYTES * system_number("%s/hugepages/hugepages-%dkB/free_hugepages", folder,
                                          HUGEPAGE_BYTES >> 10);
}

bool kernel_is_at_least(u32 major, u32 minor) {
    struct system_text release = system_first_line("/proc/sys/kernel/osrelease");
    char *rest;
    u64 its_major = strtoull(release.text, &rest, 10);
    return *rest != '.' || its_major > major ||
           (its_major == major && strtoull(rest + 1, NULL, 10) >= minor);
}
