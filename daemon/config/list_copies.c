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

// The file of this name has the number of entries in the list's copy. A spec may name one path in
// two ways, and read a different column through each.
static struct copy_name name_of_count(const struct list_size *list) {
    return name_from(hash_text(hash_text(HASH_START, name_of(list->path).text), list->name));
}

static const char *path_of_copy(struct arena *arena, const struct list_copies *copies,
                                const char *path) {
    return arena_format(arena, "%s/" FOLDER "/%s", copies->directory, name_of(path).text);
}

const char *list_copy_to_read(struct reader *reader, const char *path) {
    const struct list_copies *copies = reader->copies;
    for (size_t i = 0; copies && i < VECTOR_COUNT(&copies->replaced, char *); i++)
        if (strcmp(((const char **)copies->replaced.data)[i], path) == 0)
            return path_of_copy(reader->arena, copies, path);
    return NULL;
}

static bool can_replace(struct list_copies *copies, const char *path) {
    return access(path_of_copy(&copies->arena, copies, path), R_OK) == 0;
}

static void replace(struct list_copies *copies, const char *path) {
    *(const char **)vector_extend(&copies->replaced, sizeof(char *)) =
        arena_format(&copies->arena, "%s", path);
}

void list_copy_blame(struct reader *reader, const char *path) {
    struct list_copies *copies = reader->copies;
    if (!copies || list_copy_to_read(reader, path) || !can_replace(copies, path))
        return;
    replace(copies, path);
    copies->worth_retrying = true;
}

void list_copy_announce(const struct error *cause) {
    log_alarm("list_broken", "%s; trying the list's last good copy", cause->text);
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

// Returns 0 if the number is not known.
static u64 saved_count(int folder, const struct list_size *list) {
    int file = openat(folder, name_of_count(list).text, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    struct vector text = {0};
    u64 entries;
    bool is_known = file_read_rest(file, &text) && parse_number(text.data, &entries);
    vector_free(&text);
    close(file);
    return is_known ? entries : 0;
}

// A file that is as its copy has fewer entries only if the spec now reads it in another way.
bool list_copies_blame_shrunk(struct list_copies *copies, const struct spec *spec) {
    int folder = open(arena_format(&copies->arena, "%s/" FOLDER, copies->directory),
                      O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return false;
    bool any = false;
    for (size_t i = 0; i < spec->list_count; i++) {
        const struct list_size *list = &spec->lists[i];
        struct error error;
        if (list->is_copy || has_copy(folder, list) || !can_replace(copies, list->path) ||
            list_has_not_shrunk(list, saved_count(folder, list), &error))
            continue;
        list_copy_announce(&error);
        replace(copies, list->path);
        any = true;
    }
    close(folder);
    return any;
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

static void save_count(int folder, const struct list_size *list) {
    if (saved_count(folder, list) == list->entries)
        return;
    int file = openat(folder, UNFINISHED, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (file < 0 || dprintf(file, "%llu", list->entries) < 0 || fsync(file) != 0 ||
        renameat(folder, UNFINISHED, folder, name_of_count(list).text) != 0) {
        const char *cause = strerror(errno);
        log_warning("cannot keep the size of %s: %s", quoted(list->path).text, cause);
    }
    if (file >= 0)
        close(file);
}

static bool belongs_to(const char *name, const struct list_size *list) {
    return strcmp(name, name_of(list->path).text) == 0 ||
           strcmp(name, name_of_count(list).text) == 0;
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
    for (size_t i = 0; i < spec->list_count; i++) {
        const struct list_size *list = &spec->lists[i];
        if (list->is_copy)
            continue;
        if (!has_copy(folder, list))
            save(folder, list);
        if (has_copy(folder, list))
            save_count(folder, list);
    }
    remove_others(entries, folder, spec);
    closedir(entries);
}

bool lists_are_current(const struct spec *spec, struct error *error) {
    for (size_t i = 0; i < spec->list_count; i++)
        if (spec->lists[i].is_copy)
            return fail(error, "the list %s is broken, and its last good copy is in force",
                        quoted(spec->lists[i].name).text);
    return true;
}
