#include "daemon/config/list_limits.h"

#include <search.h>
#include <string.h>
#include <sys/stat.h>

#include "daemon/base/memory_guard.h"
#include "daemon/config/list_file.h"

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

static int compare_references(const void *a, const void *b) {
    return list_file_compare(a, b);
}

// Only long host lists share a table, but their length is unknown until they are read. This assumes
// that all do, so that the check never refuses a valid spec.
static bool shares_earlier_table(struct survey *survey, const char *key, const struct node *value) {
    const struct node *reference = list_file_alone(value);
    if (!reference || word_index(key, WORDS("host", "sni")) < 0)
        return false;
    if (tfind(reference, &survey->shared, compare_references))
        return true;
    if (!tsearch(reference, &survey->shared, compare_references))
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
