#include "daemon/base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/threads.h"

bool file_read_rest(int fd, struct vector *contents) {
    enum { PIECE = 64 * 1024, MAX_BYTES = 1 << 30 };
    ssize_t got;
    do {
        got = read(fd, vector_extend(contents, PIECE), PIECE);
        contents->length -= PIECE - (got > 0 ? (size_t)got : 0);
    } while (got > 0 && contents->length < MAX_BYTES);
    errno = got > 0 ? EFBIG : errno;
    return got == 0;
}

bool file_read_all(const char *path, struct vector *contents) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool is_whole = file_read_rest(fd, contents);
    int cause = errno;
    close(fd);
    errno = cause;
    return is_whole;
}

bool file_write_all(int fd, const struct vector *contents) {
    for (size_t done = 0; done < contents->length;) {
        ssize_t written = write(fd, (const u8 *)contents->data + done, contents->length - done);
        if (written < 0)
            return false;
        done += written;
    }
    return true;
}

static bool same_inode(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool stat_folder_of(const char *path, struct stat *status) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", (int)(basename(path) - path), path);
    return stat(folder, status) == 0;
}

bool files_are_same(const char *a, const char *b) {
    struct stat first;
    struct stat second;
    if (stat(a, &first) == 0 && stat(b, &second) == 0)
        return S_ISREG(first.st_mode) && same_inode(&first, &second);
    if (stat_folder_of(a, &first) && stat_folder_of(b, &second))
        return same_inode(&first, &second) && strcmp(basename(a), basename(b)) == 0;
    return strcmp(a, b) == 0;
}

static u64 ns_of(struct statx_timestamp time) {
    return (u64)time.tv_sec * NS_PER_S + time.tv_nsec;
}

static struct file_version version_by_statx(int fd, const char *path, int flags) {
    struct statx status;
    if (statx(fd, path, flags, STATX_BASIC_STATS | STATX_BTIME, &status) != 0)
        return (struct file_version){0};
    return (struct file_version){.device = (u64)status.stx_dev_major << 32 | status.stx_dev_minor,
                                 .inode = status.stx_ino,
                                 .created_ns =
                                     status.stx_mask & STATX_BTIME ? ns_of(status.stx_btime) : 0,
                                 .bytes = status.stx_size,
                                 .written_ns = ns_of(status.stx_mtime)};
}

struct file_version file_version_at(const char *path) {
    return version_by_statx(AT_FDCWD, path, 0);
}

struct file_version file_version_of(int fd) {
    return version_by_statx(fd, "", AT_EMPTY_PATH);
}

bool file_was_written(const struct file_version *before, const struct file_version *after) {
    return before->device == after->device && before->inode == after->inode &&
           before->created_ns == after->created_ns &&
           (before->bytes != after->bytes || before->written_ns != after->written_ns);
}
