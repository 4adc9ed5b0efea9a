// The files that `run` would open.
#include <string.h>

#include "daemon/config/file_access.h"
#include "tools/doctor/checks.h"

#define UNIT_STATE_FOLDER "/var/lib/gpuwire/"

static void report_folder(struct findings *out, const struct file_use *use,
                          struct file_obstacle obstacle) {
    int length = (int)(basename(use->path) - use->path);
    const char *folder = length ? arena_format(&out->arena, "%.*s", length, use->path) : "./";
    if (obstacle.is_missing && strcmp(folder, UNIT_STATE_FOLDER) == 0) {
        found(out, LEVEL_NOTE, "file", use->path, "its folder does not exist yet");
        remedy(out, "the systemd unit makes it; for 'run' without the unit, mkdir %s", folder);
    } else {
        found(out, LEVEL_FAILURE, "file", use->path, "cannot write in the folder of %s: %s",
              use->role, obstacle.cause);
        remedy(out, "make %s a folder that the daemon may write, or name another file", folder);
    }
}

static void check_file(struct findings *out, const struct file_use *use) {
    const char *verb = use->access == FILE_READ ? "read" : "write";
    struct file_obstacle obstacle = file_obstacle_of(use);
    if (obstacle.is_folder) {
        report_folder(out, use, obstacle);
    } else if (obstacle.cause) {
        found(out, LEVEL_FAILURE, "file", use->path, "cannot %s %s: %s", verb, use->role,
              obstacle.cause);
        remedy(out, "name a file that the daemon may %s", verb);
    } else {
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
