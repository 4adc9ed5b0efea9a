#include "daemon/config/list_sizes.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "daemon/base/threads.h"

enum { MIN_GUARDED_ENTRIES = 100, SETTLE_MS = 200 };

static int compare_names(const void *a, const void *b) {
    return strcmp(((const struct list_size *)a)->name, ((const struct list_size *)b)->name);
}

void list_sizes_collect(struct reader *reader, struct spec *spec) {
    struct list_size *lists = arena_adopt(reader->arena, reader->list_sizes.data);
    size_t readings = VECTOR_COUNT(&reader->list_sizes, struct list_size);
    size_t count = 0;
    if (readings)
        qsort(lists, readings, sizeof *lists, compare_names);
    for (const struct list_size *next = lists; readings--; next++) {
        struct list_size *last = count ? &lists[count - 1] : NULL;
        if (!last || compare_names(last, next) != 0)
            lists[count++] = *next;
        else if (memcmp(&last->version, &next->version, sizeof last->version) != 0)
            reader_fail(
                reader, next->place,
                "%s changed while it was read, so that two rules would have different lists",
                quoted(next->path).text);
        else if (next->entries > last->entries)
            last->entries = next->entries;
    }
    spec->lists = lists;
    spec->list_count = count;
}

// A file server's clock may be ahead of this machine's, which makes an age negative.
static void wait_until_settled(const struct spec *spec) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    u64 now_ns = (u64)now.tv_sec * NS_PER_S + (u64)now.tv_nsec;
    u64 wait_ns = 0;
    for (size_t i = 0; i < spec->list_count; i++) {
        u64 written_ns = spec->lists[i].version.written_ns;
        u64 age_ns = now_ns > written_ns ? now_ns - written_ns : 0;
        if (age_ns + wait_ns < SETTLE_MS * NS_PER_MS)
            wait_ns = SETTLE_MS * NS_PER_MS - age_ns;
    }
    if (wait_ns)
        sleep_ns(wait_ns);
}

static bool fail_at(const struct list_size *list, struct error *error) {
    return fail_within(error, "%s:%u:%u", list->place.file, list->place.line, list->place.column);
}

bool lists_are_settled(const struct spec *spec, struct error *error) {
    wait_until_settled(spec);
    for (size_t i = 0; i < spec->list_count; i++) {
        const struct list_size *list = &spec->lists[i];
        struct file_version now = file_version_at(list->path);
        if (file_was_written(&list->version, &now)) {
            fail(error, "cannot read %s: " CHANGED_WHILE_READ, quoted(list->path).text);
            return fail_at(list, error);
        }
    }
    return true;
}

bool lists_have_not_shrunk(const struct spec *running, const struct spec *next,
                           struct error *error) {
    for (size_t i = 0; running->list_count && i < next->list_count; i++) {
        const struct list_size *list = &next->lists[i];
        const struct list_size *old =
            bsearch(list, running->lists, running->list_count, sizeof *list, compare_names);
        if (old && old->entries >= MIN_GUARDED_ENTRIES && 2 * list->entries < old->entries) {
            fail(error,
                 "%s has shrunk from %llu entries to %llu, as after a failed download; if that is "
                 "meant, use 'gpuwire reload --force'",
                 quoted(list->path).text, old->entries, list->entries);
            return fail_at(list, error);
        }
    }
    return true;
}

void list_sizes_report(const struct spec *spec, struct vector *samples) {
    static const struct metric metric = {.name = "list_entries",
                                         .help = "Entries that are in force from a list file.",
                                         .json_path = "lists/*/entries",
                                         .labels = {"file"},
                                         .gauge = true};
    for (size_t i = 0; i < spec->list_count; i++) {
        struct sample sample = {
            .metric = &metric, .labels = {spec->lists[i].name}, .value = spec->lists[i].entries};
        vector_append(samples, &sample, sizeof sample);
    }
}
