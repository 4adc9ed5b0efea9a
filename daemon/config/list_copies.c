#include "daemon/config/list_copies.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/config/list_sizes.h"
#include "lib/threads.h"

#define FOLDER "last-good-lists"
#define UNFINISHED "unfinished"
#define HASH_START 0xcbf29ce484222325ULL

struct copy_name {
    char text[sizeof "0123456789abcdef"];
};

static u64 hash_text(u64 hash, const char *text) {
    for (; *text; text++)
        hash = (hash ^ (u8)*text) * 0x100000001b3ULL; // FNV-1a
    return hash;
}

static struct copy_name name_from(u64 hash) {
    struct copy_name name;
    snprintf(name.text, sizeof name.text, "%016llx", hash);
    return name;
}

// The list may be missing, so its path cannot be resolved.
static struct copy_name name_of(const char *path) {
    char base[PATH_MAX];
    u64 hash = HASH_START;
    if (*path != '/' && getcwd(base, sizeof base))
        hash = hash_text(hash_text(hash, base), "/");
    return name_from(hash_text(hash, path));
}

// An empty file of this name says that a reload has refused this version of the list. The device's
// number is no part of it, since that may change at a boot.
static struct copy_name name_of_refusal(const char *path, struct file_version version) {
    char text[sizeof(struct copy_name) + 2 * sizeof " 18446744073709551615"];
    snprintf(text, sizeof text, "%s %llu %llu", name_of(path).text, version.bytes,
             version.written_ns);
    return name_from(hash_text(HASH_START, text));
}

static const char *path_in_folder(struct reader *reader, struct copy_name name) {
    return arena_format(reader->arena, "%s/" FOLDER "/%s", reader->copies->directory, name.text);
}

static bool is_in_folder(struct reader *reader, struct copy_name name) {
    return access(path_in_folder(reader, name), R_OK) == 0;
}

const char *list_copy_to_read(struct reader *reader, const char *path) {
    const struct list_copies *copies = reader->copies;
    for (size_t i = 0; copies && i < VECTOR_COUNT(&copies->replaced, char *); i++)
        if (strcmp(((const char **)copies->replaced.data)[i], path) == 0)
            return path_in_folder(reader, name_of(path));
    return NULL;
}

bool list_was_refused(struct reader *reader, const char *path) {
    return reader->copies && is_in_folder(reader, name_of(path)) &&
           is_in_folder(reader, name_of_refusal(path, file_version_at(path)));
}

void list_copy_blame(struct reader *reader, const char *path) {
    struct list_copies *copies = reader->copies;
    if (!copies || list_copy_to_read(reader, path) || !is_in_folder(reader, name_of(path)))
        return;
    *(const char **)vector_extend(&copies->replaced, sizeof(char *)) =
        arena_format(&copies->arena, "%s", path);
    copies->worth_retrying = true;
}

static bool is_as_loaded(int fd, const struct list_size *list) {
    struct file_version now = file_version_of(fd);
    return memcmp(&now, &list->version, sizeof now) == 0;
}

// A copy has its list's time of change, by which it is known to be up to date.
static bool has_copy(int folder, const struct list_size *list) {
    struct stat copy;
    struct timespec written = timespec_of(list->version.written_ns);
    return fstatat(folder, name_of(list->path).text, &copy, 0) == 0 &&
           (u64)copy.st_size == list->version.bytes && copy.st_mtim.tv_sec == written.tv_sec &&
           copy.st_mtim.tv_nsec == written.tv_nsec;
}

static bool write_copy(int folder, int source, const struct list_size *list) {
    struct timespec written = timespec_of(list->version.written_ns);
    int copy = openat(folder, UNFINISHED, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (copy < 0)
        return false;
    ssize_t sent;
    while ((sent = sendfile(copy, source, NULL, INT_MAX)) > 0) {
    }
    bool sound =
        sent == 0 && futimens(copy, (struct timespec[]){written, written}) == 0 && fsync(copy) == 0;
    close(copy);
    return sound;
}

// A list that has changed since it was loaded may be broken, so its earlier copy stays.
static void save(int folder, const struct list_size *list) {
    int source = open(list->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (source < 0)
        return;
    if (is_as_loaded(source, list) &&
        (!write_copy(folder, source, list) ||
         (is_as_loaded(source, list) &&
          renameat(folder, UNFINISHED, folder, name_of(list->path).text) != 0))) {
        const char *cause = strerror(errno);
        log_warning("cannot keep a copy of %s: %s", quoted(list->path).text, cause);
    }
    close(source);
}

static bool belongs_to(const char *name, const struct list_size *list) {
    return strcmp(name, name_of(list->path).text) == 0 ||
           (list->is_copy &&
            strcmp(name, name_of_refusal(list->path, file_version_at(list->path)).text) == 0);
}

static void remove_others(DIR *entries, int folder, const struct spec *spec) {
    for (const struct dirent *entry; (entry = readdir(entries));) {
        bool wanted = false;
        for (size_t i = 0; !wanted && i < spec->list_count; i++)
            wanted = belongs_to(entry->d_name, &spec->lists[i]);
        if (!wanted)
            unlinkat(folder, entry->d_name, 0);
    }
}

void list_copies_save(const struct spec *spec, const char *directory) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" FOLDER, directory);
    DIR *entries =
        !spec->list_count || mkdir(path, 0700) == 0 || errno == EEXIST ? opendir(path) : NULL;
    int folder = entries ? dirfd(entries) : -1;
    if (folder < 0) {
        if (entries)
            closedir(entries);
        else if (spec->list_count)
            log_warning("cannot keep copies of the lists in %s: %s", path, strerror(errno));
        return;
    }
    for (size_t i = 0; i < spec->list_count; i++)
        if (!spec->lists[i].is_copy && !has_copy(folder, &spec->lists[i]))
            save(folder, &spec->lists[i]);
    remove_others(entries, folder, spec);
    closedir(entries);
}

void list_copies_refuse_shrunk(const struct spec *running, const struct spec *next,
                               const char *directory) {
    for (size_t i = 0; i < next->list_count; i++) {
        const struct list_size *list = &next->lists[i];
        if (!list_shrunk_from(running, list))
            continue;
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/" FOLDER "/%s", directory,
                 name_of_refusal(list->path, list->version).text);
        int refusal = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        if (refusal < 0) {
            const char *cause = strerror(errno);
            log_warning("cannot keep a restart from taking %s: %s", quoted(list->path).text, cause);
            continue;
        }
        fsync(refusal);
        close(refusal);
    }
}

bool lists_are_current(const struct spec *spec, struct error *error) {
    for (size_t i = 0; i < spec->list_count; i++)
        if (spec->lists[i].is_copy)
            return fail(error, "the list %s is broken, and its last good copy is in force",
                        quoted(spec->lists[i].name).text);
    return true;
}
