// The files that `run` would open. None is opened here, since that could create it or block.
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/config/reader.h"
#include "tools/doctor/checks.h"

#define UNIT_STATE_FOLDER "/var/lib/gpuwire/"

static bool allows(const char *path, int mode) {
    return faccessat(AT_FDCWD, path, mode, AT_EACCESS) == 0;
}

static bool check_folder(struct findings *out, const struct file_use *use) {
    int length = (int)(basename(use->path) - use->path);
    const char *folder = length ? arena_format(&out->arena, "%.*s", length, use->path) : "./";
    if (allows(folder, W_OK | X_OK))
        return true;
    int cause = errno;
    if (cause == ENOENT && strcmp(folder, UNIT_STATE_FOLDER) == 0) {
        found(out, LEVEL_NOTE, "file", use->path, "its folder does not exist yet");
        remedy(out, "the systemd unit makes it; for 'run' without the unit, mkdir %s", folder);
    } else {
        found(out, LEVEL_FAILURE, "file", use->path, "cannot write in the folder of %s: %s",
              use->role, strerror(cause));
        remedy(out, "make %s a folder that the daemon may write, or name another file", folder);
    }
    return false;
}

// Why the path cannot be opened as it is now, or NULL.
static const char *obstacle_of(const struct file_use *use, const struct stat *status) {
    if (S_ISDIR(status->st_mode))
        return strerror(EISDIR);
    if (use->access == FILE_ROTATED && !S_ISREG(status->st_mode))
        return "it is not a regular file";
    if (use->access == FILE_ROTATED && status->st_size)
        return NULL; // it is moved aside, and not opened
    return allows(use->path, use->access == FILE_READ ? R_OK : W_OK) ? NULL : strerror(errno);
}

static void check_file(struct findings *out, const struct file_use *use) {
    bool rotated = use->access == FILE_ROTATED;
    const char *verb = use->access == FILE_READ ? "read" : "write";
    struct stat status;
    bool exists = fstatat(AT_FDCWD, use->path, &status, rotated ? AT_SYMLINK_NOFOLLOW : 0) == 0;
    bool is_made = !exists && errno == ENOENT && use->access != FILE_READ;
    const char *obstacle = NULL;
    if (!is_made)
        obstacle = exists ? obstacle_of(use, &status) : strerror(errno);
    if (obstacle) {
        found(out, LEVEL_FAILURE, "file", use->path, "cannot %s %s: %s", verb, use->role, obstacle);
        remedy(out, "name a file that the daemon may %s", verb);
    } else if (!(is_made || rotated) || check_folder(out, use)) {
        found(out, LEVEL_OK, "file", use->path, "this process may %s %s", verb, use->role);
    }
}

void check_files(struct findings *out, const struct spec *spec) {
    for (const struct file_use *use = spec->inputs; use; use = use->earlier)
        check_file(out, use);
    for (const struct file_use *use = spec->outputs; use; use = use->earlier)
        if (strcmp(use->path, "-") != 0)
            check_file(out, use);
}
