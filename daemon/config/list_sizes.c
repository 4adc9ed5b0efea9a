#include "daemon/config/list_sizes.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "daemon/base/memory_guard.h"
#include "daemon/config/list_file.h"
#include "lib/threads.h"

enum { MIN_GUARDED_ENTRIES = 100, SETTLE_MS = 200 };

struct survey {
    struct reader *reader;
    struct list_usage usage;
    void *shared; // a search tree of the list references that several rules may share
};

static void count_file(struct survey *survey, const struct node *file) {
    struct reader *reader = survey->reader;
    const char *path = read_path(reader, file, "file");
    struct stat status;
    struct error error;
    bool regular = !reader->failed && stat(path, &status) == 0 && S_ISREG(status.st_mode);
    if (!list_usage_add(&survey->usage, regular ? (size_t)status.st_size : 0, &error))
        reader_fail(reader, file->place, "cannot read %s: %s", quoted(path).text, error.text);
}

// Only long host lists share a table, but their length is unknown until they are read. This assumes
// that all do, so that the check never refuses a valid spec.
static bool shares_earlier_table(struct survey *survey, const char *key, const struct node *value) {
    const struct node *reference = list_file_alone(value);
    if (!reference || word_index(key, WORDS("host", "sni")) < 0)
        return false;
    if (tfind(reference, &survey->shared, list_file_compare))
        return true;
    if (!tsearch(reference, &survey->shared, list_file_compare))
        memory_exhausted();
    return false;
}

// `key` is the key whose value holds the node. Only values to match can be list files: elsewhere
// `file` may name a capture's output.
static void survey_node(struct survey *survey, const struct node *node, const char *key,
                        bool in_values, u32 depth) {
    enum { MAX_DEPTH = 64 }; // more than the compiler takes; aliases can nest without end
    const struct node *file = node_get(node, "file");
    if (in_values && file && file->kind == NODE_SCALAR && strcmp(key, "header") != 0) {
        count_file(survey, file);
        return;
    }
    for (u32 i = 0; depth < MAX_DEPTH && i < node->count && !survey->reader->failed; i++) {
        const char *own = node->kind == NODE_MAP ? node->keys[i]->text : key;
        if (node->kind == NODE_MAP && shares_earlier_table(survey, own, node->items[i]))
            continue;
        survey_node(survey, node->items[i], own,
                    in_values || word_index(own, WORDS("match", "rules", "address")) >= 0,
                    depth + 1);
    }
}

static void free_survey(void *survey) {
    tdestroy(((struct survey *)survey)->shared, arena_keeps);
}

void list_limits_check(struct reader *reader, const struct node *pipelines) {
    struct survey survey = {.reader = reader};
    struct cleanup cleanup = {.run = free_survey, .context = &survey};
    cleanup_push(&cleanup);
    survey_node(&survey, pipelines, "pipelines", false, 0);
    cleanup_pop(&cleanup);
    free_survey(&survey);
}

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

// A file server's clock may be ahead of this machine's, so a list may seem to be from the future.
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

bool list_has_not_shrunk(const struct list_size *list, u64 old_entries, struct error *error) {
    if (old_entries < MIN_GUARDED_ENTRIES || 2 * list->entries >= old_entries)
        return true;
    fail(error,
         "%s has shrunk from %llu entries to %llu, as after a failed download; if that is meant, "
         "use 'gpuwire reload --force'",
         quoted(list->path).text, old_entries, list->entries);
    return fail_at(list, error);
}

bool lists_have_not_shrunk(const struct spec *running, const struct spec *next,
                           struct error *error) {
    for (size_t i = 0; running->list_count && i < next->list_count; i++) {
        const struct list_size *list = &next->lists[i];
        const struct list_size *old =
            bsearch(list, running->lists, running->list_count, sizeof *list, compare_names);
        if (old && !list_has_not_shrunk(list, old->entries, error))
            return false;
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
