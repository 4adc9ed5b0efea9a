#include "daemon/engine/mirror_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define SHARED_PREFIX "/dev/shm/gpuwire-flows-"

struct path {
    char text[PATH_MAX];
};

static struct path path_in(const char *directory, const struct mirror_kind *kind,
                           const char *suffix) {
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%s%s", directory, kind->name, suffix);
    return path;
}

static struct path new_path(const struct mirror_file *file) {
    return path_in(file->directory, file->kind, ".new");
}

static char *copy_of(const char *text) {
    return memcpy(allocate(strlen(text) + 1, 1), text, strlen(text) + 1);
}

u32 mirror_port_id(const char *name) {
    u32 hash = 0x811c9dc5U; // FNV-1a
    for (; *name; name++)
        hash = (hash ^ (u8)*name) * 0x01000193U;
    return hash | 1;
}

static size_t tombstones_offset(const struct mirror_header *header) {
    return MIRROR_HEADER_BYTES +
           (size_t)header->bucket_count * BUCKET_FLOWS * sizeof(struct saved_flow);
}

static size_t log_offset(const struct mirror_header *header) {
    return tombstones_offset(header) + header->bucket_count * sizeof(struct saved_tombstones);
}

static size_t partials_offset(const struct mirror_header *header) {
    return log_offset(header) + (size_t)header->log_vectors * VEC16_BYTES;
}

static size_t file_bytes(const struct mirror_header *header) {
    size_t partial_bytes = 2 * sizeof(struct saved_partial) * header->partial_count;
    return round_up(partials_offset(header) + partial_bytes, MIRROR_HEADER_BYTES);
}

struct saved_partial *mirror_file_partials(const struct mirror_file *file,
                                           const struct mirror_header *header) {
    return (struct saved_partial *)((u8 *)file->region.start + partials_offset(header));
}

static bool is_whole(struct region region) {
    const struct mirror_header *header = region.start;
    return header->bucket_count && header->bucket_count <= ~0U / BUCKET_FLOWS &&
           __builtin_popcount(header->log_vectors) == 1 && region.bytes >= file_bytes(header);
}

static const struct mirror_kind flows_kind = {
    .name = "flows", .label = {"gpuwire flows\n", 1}, .is_whole = is_whole};

const struct mirror_header *mirror_file_header(const struct mirror_file *file) {
    return file->region.start;
}

struct mirror mirror_file_parts(const struct mirror_file *file,
                                const struct mirror_header *header) {
    u8 *start = file->region.start;
    return (struct mirror){.entries = (struct saved_flow *)(start + MIRROR_HEADER_BYTES),
                           .tombstones =
                               (struct saved_tombstones *)(start + tombstones_offset(header)),
                           .log = (struct vec16 *)(start + log_offset(header)),
                           .log_vectors = header->log_vectors};
}

bool mirror_file_map(struct mirror_file *file, const struct mirror_header *header,
                     struct error *error) {
    *file = (struct mirror_file){.kind = &flows_kind};
    return region_map_lazily(&file->region, file_bytes(header), error);
}

// Returns the link's target if that is one of the mirror files in /dev/shm, and otherwise "".
static struct path shared_target(const char *link) {
    struct path target = {0};
    if (readlink(link, target.text, sizeof target.text - 1) < 0 ||
        strncmp(target.text, SHARED_PREFIX, strlen(SHARED_PREFIX)) != 0 ||
        strchr(target.text + strlen(SHARED_PREFIX), '/'))
        target.text[0] = '\0';
    return target;
}

static void remove_file(const char *path) {
    unlink(shared_target(path).text);
    unlink(path);
}

// Linux lets a device pin the pages of a file only where they are never written back to a disk.
static int open_new(struct mirror_file *file, bool pinnable) {
    struct path path = new_path(file);
    struct statfs system;
    remove_file(path.text);
    if (!pinnable || (statfs(file->directory, &system) == 0 && system.f_type == TMPFS_MAGIC))
        return open(path.text, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    file->shared_path = copy_of(SHARED_PREFIX "XXXXXX");
    int fd = mkostemp(file->shared_path, O_CLOEXEC);
    if (fd < 0 || symlink(file->shared_path, path.text) == 0)
        return fd;
    int cause = errno;
    unlink(file->shared_path);
    close(fd);
    errno = cause;
    return -1;
}

// Maps a new file over the region. Allocating it whole keeps a full disk from causing SIGBUS.
static bool put_file_behind(struct mirror_file *file, bool pinnable, struct error *error) {
    struct region region = file->region;
    int fd = open_new(file, pinnable);
    int cause = fd < 0 ? errno : posix_fallocate(fd, 0, (off_t)region.bytes);
    if (!cause && mmap(region.start, region.bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                       fd, 0) == MAP_FAILED)
        cause = errno;
    if (fd >= 0)
        close(fd);
    if (!cause)
        return true;
    remove_file(new_path(file).text);
    return fail(error,
                "cannot save the %s, in %zu MiB in %s: %s; make room there, or set a smaller "
                "engine.flows",
                file->kind->name, region.bytes >> 20,
                file->shared_path ? "/dev/shm" : file->directory, strerror(cause));
}

bool mirror_file_back(struct mirror_file *file, const char *directory, bool pinnable,
                      struct error *error) {
    free(file->directory); // left by an attempt that failed
    free(file->shared_path);
    file->shared_path = NULL;
    file->directory = directory ? copy_of(directory) : NULL;
    return !directory || put_file_behind(file, pinnable, error);
}

void mirror_file_write_header(struct mirror_file *file, const struct mirror_header *header) {
    struct mirror_header *own = file->region.start;
    *own = *header;
    own->label = flows_kind.label;
}

static bool replace_with_new(const struct mirror_file *file) {
    struct path path = path_in(file->directory, file->kind, "");
    struct path old = shared_target(path.text);
    if (rename(new_path(file).text, path.text) != 0)
        return false;
    unlink(old.text);
    return true;
}

bool mirror_file_publish(struct mirror_file *file, struct error *error) {
    file->published = !file->directory || replace_with_new(file);
    return file->published || fail(error, "cannot save the %s in %s: %s", file->kind->name,
                                   file->directory, strerror(errno));
}

static bool is_restorable(const struct mirror_file *file, struct error *defect) {
    const struct mirror_kind *kind = file->kind;
    const struct mirror_label *label = file->region.start;
    if (file->region.bytes < MIRROR_HEADER_BYTES ||
        strncmp(label->magic, kind->label.magic, sizeof label->magic) != 0)
        return fail(defect, "it is not a file of saved %s", kind->name);
    if (label->version != kind->label.version)
        return fail(defect, "it comes from a later version of gpuwire");
    return kind->is_whole(file->region) || fail(defect, "it is cut short or damaged");
}

static bool map_saved(const char *path, struct mirror_file *file, struct error *defect) {
    struct stat status;
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return fail(defect, "%s", strerror(errno));
    size_t bytes = fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
    void *start = bytes ? mmap(NULL, bytes, PROT_READ, MAP_SHARED, fd, 0) : NULL;
    int cause = errno;
    close(fd);
    if (start == MAP_FAILED)
        return fail(defect, "%s", strerror(cause));
    file->region = (struct region){.start = start, .bytes = bytes};
    return is_restorable(file, defect);
}

void mirror_file_open_kind(struct mirror_file *file, const struct mirror_kind *kind,
                           const char *directory) {
    struct path path = path_in(directory, kind, "");
    struct path aside = path_in(directory, kind, ".unread");
    struct stat status;
    *file = (struct mirror_file){.kind = kind};
    struct error defect;
    if (lstat(path.text, &status) != 0 || map_saved(path.text, file, &defect))
        return;
    region_unmap(&file->region);
    remove_file(aside.text);
    rename(path.text, aside.text);
    log_alarm("flows_not_restored",
              "cannot restore the %s from %s: %s; it is now %s, and connections are picked up "
              "in mid-stream",
              kind->name, path.text, defect.text, aside.text);
}

void mirror_file_open(struct mirror_file *file, const char *directory) {
    mirror_file_open_kind(file, &flows_kind, directory);
}

bool mirror_file_resume(struct mirror_file *file, const char *directory, bool pinnable) {
    struct path path = path_in(directory, file->kind, "");
    struct path target = shared_target(path.text);
    struct statfs system;
    int fd = open(path.text, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool fits = (!pinnable || (fstatfs(fd, &system) == 0 && system.f_type == TMPFS_MAGIC)) &&
                posix_fallocate(fd, 0, (off_t)file->region.bytes) == 0;
    void *start = fits ? mmap(NULL, file->region.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
                       : MAP_FAILED;
    close(fd);
    if (start == MAP_FAILED)
        return false;
    munmap(file->region.start, file->region.bytes);
    file->region.start = start;
    file->directory = copy_of(directory);
    file->shared_path = *target.text ? copy_of(target.text) : NULL;
    file->published = true;
    return true;
}

void mirror_file_remove(const struct mirror_kind *kind, const char *directory) {
    remove_file(path_in(directory, kind, "").text);
}

void mirror_file_remove_unpublished(const char *directory) {
    remove_file(path_in(directory, &flows_kind, ".new").text);
}

// Frees /dev/shm while no daemon runs. Most pages are empty, and are left as holes in the copy.
static bool move_into_directory(const struct mirror_file *file) {
    static const u8 empty[MIRROR_HEADER_BYTES];
    const u8 *bytes = file->region.start;
    int fd = open(new_path(file).text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool sound = fd >= 0 && ftruncate(fd, (off_t)file->region.bytes) == 0;
    for (size_t at = 0; sound && at < file->region.bytes; at += sizeof empty)
        if (memcmp(bytes + at, empty, sizeof empty) != 0)
            sound = pwrite(fd, bytes + at, sizeof empty, (off_t)at) == sizeof empty;
    if (fd >= 0)
        sound &= close(fd) == 0;
    return sound && replace_with_new(file);
}

void mirror_file_close(struct mirror_file *file) {
    if (file->published && file->shared_path && !file->stays && !move_into_directory(file))
        log_warning("the saved %s stay in %s, since they cannot be moved to %s: %s",
                    file->kind->name, file->shared_path, file->directory, strerror(errno));
    if (file->directory && !file->stays)
        remove_file(new_path(file).text);
    region_unmap(&file->region);
    free(file->directory);
    free(file->shared_path);
    *file = (struct mirror_file){0};
}
