#include "daemon/config/file_access.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool allows(const char *path, int mode) {
    return faccessat(AT_FDCWD, path, mode, AT_EACCESS) == 0;
}

static struct file_obstacle obstacle_in_folder(const char *path) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", (int)(basename(path) - path), path);
    if (allows(folder, W_OK | X_OK))
        return (struct file_obstacle){0};
    bool is_missing = errno == ENOENT;
    return (struct file_obstacle){strerror(errno), .is_folder = true, .is_missing = is_missing};
}

// Why the path cannot be opened as it is now, or NULL.
static const char *obstacle_in_file(const struct file_use *use, const struct stat *status) {
    if (S_ISDIR(status->st_mode))
        return strerror(EISDIR);
    if (use->access == FILE_ROTATED && !S_ISREG(status->st_mode))
        return "it is not a regular file";
    if (use->access == FILE_ROTATED && status->st_size)
        return NULL; // it is moved aside, and not opened
    return allows(use->path, use->access == FILE_READ ? R_OK : W_OK) ? NULL : strerror(errno);
}

struct file_obstacle file_obstacle_of(const struct file_use *use) {
    bool rotated = use->access == FILE_ROTATED;
    struct stat status;
    bool exists = fstatat(AT_FDCWD, use->path, &status, rotated ? AT_SYMLINK_NOFOLLOW : 0) == 0;
    if (!exists && errno == ENOENT && use->access != FILE_READ)
        return obstacle_in_folder(use->path);
    const char *cause = exists ? obstacle_in_file(use, &status) : strerror(errno);
    return rotated && !cause ? obstacle_in_folder(use->path)
                             : (struct file_obstacle){.cause = cause};
}

bool files_are_writable(const struct file_use *uses, struct error *error) {
    for (const struct file_use *use = uses; use; use = use->earlier) {
        const char *cause = file_obstacle_of(use).cause;
        if (cause)
            return fail(error, "cannot write %s, %s: %s", use->role, quoted(use->path).text, cause);
    }
    return true;
}
