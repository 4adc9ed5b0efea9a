#include "daemon/observe/rotating_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#include "daemon/base/files.h"
#include "lib/threads.h"

// The timestamp in a rotated file's name, before the extension. Each 0 stands for a digit. Such
// names sort by age.
static const char stamp_form[] = "-00000000T000000.000000000Z";

// The extended attribute of a file that was begun under the default `keep`. Any other file was
// written when all were kept, and the default must not remove it.
#define REMOVABLE "user.gpuwire.removable"

static const char *extension_of(const char *path) {
    const char *dot = strrchr(basename(path), '.');
    return dot && dot != basename(path) ? dot : path + strlen(path);
}

static bool is_rotated_from(const char *name, const char *path) {
    size_t stem = extension_of(path) - basename(path);
    if (strncmp(name, basename(path), stem) != 0)
        return false;
    name += stem;
    for (const char *form = stamp_form; *form; form++, name++)
        if (*form == '0' ? *name < '0' || *name > '9' : *name != *form)
            return false;
    return strcmp(name, extension_of(path)) == 0;
}

// What a rotated file counts as against `keep`, in files. Every start rotates too, so under the
// default a small file counts for less, or a few restarts would remove the whole history.
static double share_of_keep(const struct spool_spec *spec, const char *path) {
    enum { LEAST_BYTES_ON_DISK = 4096 };
    struct stat status;
    if (!spec->keeps_by_default)
        return 1;
    if (lgetxattr(path, REMOVABLE, NULL, 0) < 0 || lstat(path, &status) != 0)
        return 0;
    return (double)MAX(status.st_size, LEAST_BYTES_ON_DISK) / (double)spec->rotate_bytes;
}

static void remove_oldest(const struct spool_spec *spec) {
    char path[PATH_MAX + NAME_MAX];
    int folder = (int)(basename(spec->path) - spec->path);
    snprintf(path, sizeof path, "%.*s.", folder, spec->path);
    struct dirent **entries;
    int count = scandir(path, &entries, NULL, alphasort);
    double kept = 0;
    for (int i = count - 1; i >= 0; i--) {
        snprintf(path, sizeof path, "%.*s%s", folder, spec->path, entries[i]->d_name);
        bool is_rotated = is_rotated_from(entries[i]->d_name, spec->path);
        double share = is_rotated ? share_of_keep(spec, path) : 0;
        kept += share;
        if (share > 0 && kept > spec->keep)
            unlink(path);
        free(entries[i]);
    }
    if (count >= 0)
        free((void *)entries);
}

static bool move_aside(const struct spool_spec *spec) {
    struct timespec now;
    struct tm utc;
    char date[32];
    char rotated[PATH_MAX + 64];
    const char *extension = extension_of(spec->path);
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(date, sizeof date, "%Y%m%dT%H%M%S", gmtime_r(&now.tv_sec, &utc));
    snprintf(rotated, sizeof rotated, "%.*s-%s.%09ldZ%s", (int)(extension - spec->path), spec->path,
             date, now.tv_nsec, extension);
    if (rename(spec->path, rotated) != 0)
        return false;
    if (spec->keep)
        remove_oldest(spec);
    return true;
}

static void give_up_ring(struct rotating_file *file, int cause) {
    log_info("io_uring is not available (%s), so files are written with pwrite", strerror(cause));
    if (file->has_ring)
        io_uring_queue_exit(&file->ring);
    file->has_ring = false;
}

// Returns the bytes written, or a negated errno. A sandbox may allow a ring but not its use.
static ssize_t write_some(struct rotating_file *file, const u8 *bytes, size_t length, u64 offset) {
    if (file->has_ring) {
        struct io_uring_cqe *completion;
        io_uring_prep_write(io_uring_get_sqe(&file->ring), file->fd, bytes, length, offset);
        int status = io_uring_submit(&file->ring);
        if (status >= 0)
            while ((status = io_uring_wait_cqe(&file->ring, &completion)) == -EINTR) {
            }
        if (status >= 0) {
            ssize_t result = completion->res;
            io_uring_cqe_seen(&file->ring, completion);
            return result;
        }
        give_up_ring(file, -status);
    }
    ssize_t written = pwrite(file->fd, bytes, length, (off_t)offset);
    return written < 0 ? -errno : written;
}

// Returns how many bytes it wrote. If that is not all, errno has the cause.
static size_t write_at(struct rotating_file *file, const u8 *bytes, size_t length, u64 offset) {
    size_t done = 0;
    while (done < length) {
        ssize_t written = write_some(file, bytes + done, length - done, offset + done);
        if (written <= 0 && written != -EINTR) {
            errno = written ? (int)-written : ENOSPC;
            break;
        }
        done += written > 0 ? (size_t)written : 0;
    }
    return done;
}

static void end_file(struct rotating_file *file) {
    if (file->fd >= 0)
        close(file->fd);
    file->fd = -1;
}

// A file that holds only the header is not rotated, or a few idle restarts would push every useful
// file beyond `keep`.
static bool is_bare_header(const struct rotating_file *file, const struct stat *status) {
    struct vector contents = {0};
    bool bare = S_ISREG(status->st_mode) && (size_t)status->st_size == file->header.length &&
                file_read_all(file->spec.path, &contents) &&
                contents.length == file->header.length &&
                memcmp(contents.data, file->header.data, contents.length) == 0;
    vector_free(&contents);
    return bare;
}

// A file without records is used again, and may have been begun under another spec.
static void mark_file(const struct rotating_file *file) {
    if (!file->spec.keeps_by_default) {
        fremovexattr(file->fd, REMOVABLE);
    } else if (fsetxattr(file->fd, REMOVABLE, "1", 1, 0) != 0) {
        const char *cause = strerror(errno);
        log_warning("cannot set an extended attribute on %s: %s; it will never be removed, unless "
                    "the spec sets 'keep'",
                    quoted(file->spec.path).text, cause);
    }
}

// Leaves no file without its header. Sets errno on failure.
static bool start_file(struct rotating_file *file) {
    const char *path = file->spec.path;
    struct stat old;
    end_file(file);
    if (lstat(path, &old) == 0 && old.st_size && !is_bare_header(file, &old) &&
        !move_aside(&file->spec))
        return false;
    file->fd = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0640);
    if (file->fd < 0)
        return false;
    fcntl(file->fd, F_SETFL, 0); // only the opening must not wait
    mark_file(file);
    file->bytes = write_at(file, file->header.data, file->header.length, 0);
    if (file->bytes == file->header.length)
        return true;
    int cause = errno;
    end_file(file);
    unlink(path);
    errno = cause;
    return false;
}

bool rotating_file_open(struct rotating_file *file, const struct spool_spec *spec,
                        const struct vector *header, struct error *error) {
    struct vector path = {0};
    struct stat old;
    vector_append(&path, spec->path, strlen(spec->path) + 1);
    *file = (struct rotating_file){.spec = *spec, .fd = -1};
    file->spec.path = path.data;
    vector_append(&file->header, header->data, header->length);
    if (lstat(spec->path, &old) == 0 && !S_ISREG(old.st_mode))
        return fail(error, "cannot write %s: it is not a regular file", quoted(spec->path).text);
    int status = io_uring_queue_init(1, &file->ring, 0);
    file->has_ring = status == 0;
    if (status < 0)
        give_up_ring(file, -status);
    if (start_file(file) || errno == ENOSPC || errno == EDQUOT)
        return true;
    const char *cause = strerror(errno);
    return fail(error, "cannot write %s: %s", quoted(spec->path).text, cause);
}

void rotating_file_close(struct rotating_file *file) {
    end_file(file);
    if (file->has_ring)
        io_uring_queue_exit(&file->ring);
    vector_free(&file->header);
    free((void *)file->spec.path);
}

static bool holds_items(const struct rotating_file *file) {
    return file->fd >= 0 && file->bytes > file->header.length;
}

// An empty file takes one item, however big.
static size_t items_that_fit(const struct rotating_file *file, const struct item *items,
                             size_t count, size_t *length) {
    size_t fit = 0;
    for (*length = 0; fit < count; *length += items[fit++].bytes)
        if (file->spec.rotate_bytes && (fit || holds_items(file)) &&
            file->bytes + *length + items[fit].bytes > file->spec.rotate_bytes)
            break;
    return fit;
}

// Cuts off the item that a failed write left in part, and returns how many came before it.
static size_t keep_whole_items(struct rotating_file *file, const struct item *items,
                               size_t written) {
    int cause = errno;
    size_t whole = 0;
    for (; items[whole].bytes <= written; whole++) {
        written -= items[whole].bytes;
        file->bytes += items[whole].bytes;
    }
    if (written && ftruncate(file->fd, (off_t)file->bytes) != 0)
        end_file(file);
    errno = cause;
    return whole;
}

// An operator or logrotate may have removed or truncated the file.
static bool was_removed_or_cut(const struct rotating_file *file) {
    struct stat named;
    struct stat opened;
    if (lstat(file->spec.path, &named) != 0)
        return errno == ENOENT;
    return fstat(file->fd, &opened) == 0 &&
           (named.st_ino != opened.st_ino || (u64)opened.st_size < file->bytes);
}

size_t rotating_file_write(struct rotating_file *file, const u8 *bytes, const struct item *items,
                           size_t count) {
    size_t done = 0;
    if (count && file->fd >= 0 && was_removed_or_cut(file))
        end_file(file);
    while (done < count && (file->fd >= 0 || start_file(file))) {
        size_t length;
        size_t fit = items_that_fit(file, items + done, count - done, &length);
        if (!fit) {
            end_file(file);
            continue;
        }
        if (!holds_items(file))
            file->first_item_ns = monotonic_ns();
        size_t written = write_at(file, bytes, length, file->bytes);
        if (written < length)
            return done + keep_whole_items(file, items + done, written);
        file->bytes += length;
        bytes += length;
        done += fit;
    }
    return done;
}

void rotating_file_check_age(struct rotating_file *file) {
    if (file->spec.rotate_ns && holds_items(file) &&
        monotonic_ns() - file->first_item_ns >= file->spec.rotate_ns)
        start_file(file); // the next write tries again, and reports a failure
}
