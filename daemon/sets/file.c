#include "daemon/sets/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { RETRY_S = 5, SPARE_RECORDS = 4096 };

void set_file_init(struct set_file *file, const char *state_dir, const char *name,
                   enum set_type type) {
    *file = (struct set_file){.state_dir = state_dir, .must_replace = true};
    file->folder = arena_format(&file->arena, "%s/sets", state_dir);
    file->path = arena_format(&file->arena, "%s/%s.%s", file->folder, name, set_type_names[type]);
    file->new_path = arena_format(&file->arena, "%s.new", file->path);
    file->damaged_path = arena_format(&file->arena, "%s.damaged", file->path);
}

void set_file_free(struct set_file *file) {
    vector_free(&file->pending.bytes);
    arena_free(&file->arena);
}

static bool fail_on(const char *path, struct error *error) {
    const char *cause = strerror(errno);
    return fail(error, "%s: %s", quoted(path).text, cause);
}

// The set's max_entries does not apply, so that lowering it loses nothing.
static bool apply_block(struct set_file *file, struct set *set, struct set_bytes records,
                        struct error *error) {
    u64 now_ms = set_clock_ms();
    for (struct set_record record; set_read_record(&records, &record); file->record_count++)
        if (set_apply(set, record, now_ms, SIZE_MAX, error) == SET_REFUSED)
            return false;
    return true;
}

static bool apply_bytes(struct set_file *file, struct set *set, const u8 *bytes, size_t length,
                        struct error *error) {
    struct set_bytes stream = {bytes + file->sound_bytes, length - file->sound_bytes};
    if (!file->sound_bytes) {
        u32 version = set_read_first_line(&stream, &(enum set_type){0});
        if (version > SET_FORMAT_VERSION)
            return fail(error,
                        "%s has version %u, and this release reads version %d; use the release "
                        "that wrote it, or move the file away",
                        quoted(file->path).text, version, SET_FORMAT_VERSION);
        file->sound_bytes = stream.at - bytes;
    }
    while (stream.length) {
        size_t start = stream.at - bytes;
        struct set_bytes records;
        if (set_read_block(&stream, set->type, &records) != BLOCK_SOUND) {
            set_skip_damage(&stream);
            continue;
        }
        if (!apply_block(file, set, records, error))
            return false;
        file->damaged_bytes += start - file->sound_bytes;
        file->sound_bytes = stream.at - bytes;
    }
    return true;
}

static bool read_descriptor(struct set_file *file, struct set *set, int fd, struct error *error) {
    struct file_version now = file_version_of(fd);
    if (now.inode != file->version.inode || now.created_ns != file->version.created_ns ||
        now.bytes < file->sound_bytes) {
        set_expire(set, SET_EXPIRES_NEVER, SIZE_MAX);
        file->sound_bytes = file->damaged_bytes = file->record_count = 0;
    }
    file->version = now;
    if (now.bytes == file->sound_bytes)
        return true;
    void *bytes = mmap(NULL, now.bytes, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED)
        return fail_on(file->path, error);
    bool applied = apply_bytes(file, set, bytes, now.bytes, error);
    munmap(bytes, now.bytes);
    return applied;
}

bool set_file_read(struct set_file *file, struct set *set, bool is_final, struct error *error) {
    int fd = open(file->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT || fail_on(file->path, error);
    bool applied = read_descriptor(file, set, fd, error);
    close(fd);
    if (!applied || !is_final)
        return applied;
    size_t unread = file->damaged_bytes + file->version.bytes - file->sound_bytes;
    file->is_damaged = unread;
    file->must_replace = unread || !file->sound_bytes;
    if (unread)
        log_alarm("set_damaged",
                  "%s is damaged, or a crash has cut its last change short: %zu of its %llu bytes "
                  "cannot be read. The rest is in force, and the file is kept as %s",
                  quoted(file->path).text, unread, file->version.bytes,
                  quoted(basename(file->damaged_path)).text);
    return true;
}

static bool write_and_sync(const char *path, int flags, const struct vector *bytes,
                           struct error *error) {
    int fd = open(path, O_WRONLY | O_CLOEXEC | flags, 0600);
    if (fd < 0)
        return fail_on(path, error);
    bool written = file_write_all(fd, bytes) && fdatasync(fd) == 0;
    if (!written)
        fail_on(path, error);
    close(fd);
    return written;
}

static bool sync_folder(const char *path, struct error *error) {
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool synced = (fd >= 0 && fsync(fd) == 0) || fail_on(path, error);
    if (fd >= 0)
        close(fd);
    return synced;
}

static bool replace(const struct set_file *file, const struct vector *bytes, struct error *error) {
    bool is_new = mkdir(file->folder, 0700) == 0;
    if (!is_new && errno != EEXIST)
        return fail_on(file->folder, error);
    if (!write_and_sync(file->new_path, O_CREAT | O_TRUNC, bytes, error)) {
        unlink(file->new_path);
        return false;
    }
    if (file->is_damaged) {
        unlink(file->damaged_path);
        if (link(file->path, file->damaged_path) != 0)
            log_warning("cannot keep %s", quoted(file->damaged_path).text);
    }
    return (rename(file->new_path, file->path) == 0 || fail_on(file->path, error)) &&
           sync_folder(file->folder, error) && (!is_new || sync_folder(file->state_dir, error));
}

static void *save(void *argument) {
    struct set_file *file = argument;
    const struct vector *bytes = &file->save.contents.bytes;
    file->save.succeeded = file->save.replaces
                               ? replace(file, bytes, &file->save.error)
                               : write_and_sync(file->path, O_APPEND, bytes, &file->save.error);
    file->save.done = true;
    return NULL;
}

static bool has_unsaved_changes(const struct set_file *file) {
    return file->pending.record_count || file->has_failed;
}

static void start_save(struct set_file *file, const struct set *set, bool may_compact) {
    size_t records = file->record_count + file->pending.record_count;
    file->save.replaces =
        file->must_replace || (may_compact && records > 2 * set_count(set) + SPARE_RECORDS);
    file->save.contents = file->pending;
    file->pending = (struct set_writer){0};
    if (file->save.replaces) {
        vector_free(&file->save.contents.bytes);
        file->save.contents = (struct set_writer){0};
        set_write_all(set, &file->save.contents);
    }
    set_write_seal(&file->save.contents);
    file->record_count = file->save.replaces ? set_count(set) : records;
    file->started++;
    file->save.done = false;
    if (!thread_start(&file->save.thread, "gw-sets", save, file, &file->save.error))
        save(file);
}

// If appending has failed, as it does once someone has deleted the file, replacing may yet work.
static void finish_save(struct set_file *file, const struct set *set) {
    thread_join(&file->save.thread);
    vector_free(&file->save.contents.bytes);
    file->must_replace = !file->save.succeeded;
    if (file->must_replace && !file->save.replaces) {
        file->started--;
        start_save(file, set, false);
        return;
    }
    file->finished = file->started;
    file->is_damaged &= !file->save.succeeded;
    file->retry_ns = monotonic_ns() + RETRY_S * NS_PER_S;
    file->error = file->save.error;
    if (!file->save.succeeded && !file->has_failed)
        log_alarm("set_unsaved", "a set cannot be saved: %s", file->error.text);
    file->has_failed = !file->save.succeeded;
}

static bool is_saving(const struct set_file *file) {
    return file->started > file->finished;
}

u64 set_file_awaited(const struct set_file *file) {
    return file->started + (file->pending.record_count > 0);
}

bool set_file_step(struct set_file *file, const struct set *set, bool may_compact) {
    if (is_saving(file) && file->save.done)
        finish_save(file, set);
    bool is_due = file->pending.record_count ||
                  ((file->has_failed || file->is_damaged) && monotonic_ns() >= file->retry_ns);
    if (!is_saving(file) && is_due)
        start_save(file, set, may_compact);
    return is_saving(file);
}

void set_file_flush(struct set_file *file, const struct set *set) {
    while (is_saving(file))
        finish_save(file, set);
    if (has_unsaved_changes(file))
        start_save(file, set, false);
    while (is_saving(file))
        finish_save(file, set);
}
