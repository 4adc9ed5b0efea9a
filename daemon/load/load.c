#include "daemon/load/load.h"

#include <string.h>

#include "daemon/base/memory_guard.h"
#include "daemon/compile/compile.h"
#include "daemon/compile/stages/all.h"
#include "daemon/compile/stages/own_state.h"
#include "daemon/config/file_uses.h"
#include "daemon/config/list_limits.h"
#include "daemon/config/list_sizes.h"
#include "daemon/load/ports.h"

enum { SPEC_VERSION = 1 };

static void read_pipelines(const struct option_value *value) {
    struct reader *reader = value->reader;
    struct spec *spec = value->target;
    list_limits_check(reader, value->node);
    if (!reader->failed)
        program_compile(reader, spec, value->node, stage_types());
    if (reader->failed)
        return;
    own_state_reserve(spec->program);
    warn_of_ports(reader, spec);
}

const struct config_option spec_options[] = {
    OPTION("version", "The version of the spec's format.", .required = true,
           .schema = "'enum': [1]", .pattern = "1|0x0*1", .example = "1"),
    OPTION("engine", "Where and how the pipelines run.", MAP(engine_options)),
    OPTION("audit", "Logs the hits of the filters' rules, as JSON lines.", MAP(audit_options),
           INTO(struct spec, taps), .read = read_audit),
    OPTION("ports", "A map of name to port.",
           DICTIONARY_OF(OPTION("outside", NULL, .schema = "'$ref': '#/definitions/port'")),
           .least = 1, .most = MAX_PORTS, .schema = "'minLength': 1, 'maxLength': 100",
           .required = true, .read = read_ports),
    OPTION("pipelines", "A packet takes the first pipeline of its port that matches.",
           LIST_OF(OPTION("pipeline", NULL, MAP(pipeline_options))), .least = 1,
           .most = MAX_PIPELINES, .required = true, .read = read_pipelines),
    {0},
};

static void check_top_keys(struct reader *reader, const struct node *root) {
    for (u32 i = 0, count = read_map(reader, root, "the spec"); i < count; i++) {
        struct node entry = {.kind = NODE_MAP, .count = 1, .keys = &root->keys[i]};
        if (strncmp(root->keys[i]->text, IGNORED_KEY_PREFIX, strlen(IGNORED_KEY_PREFIX)) != 0)
            options_check_keys(reader, &entry, "the spec", spec_options);
    }
}

static void read_version(struct reader *reader, const struct node *root) {
    const struct node *version = node_get(root, "version");
    const char *text = read_text(reader, version, "version");
    u64 number;
    if (text && !(parse_number(text, &number) && number == SPEC_VERSION))
        reader_fail(reader, version->place, "version cannot be %s; this release reads version %d",
                    quoted(text).text, SPEC_VERSION);
}

struct spec *spec_parse(const char *path, const char *text, size_t length, struct error *error) {
    struct spec *spec = allocate(1, sizeof *spec);
    struct cleanup cleanup = {.run = spec_clean_up, .context = spec};
    cleanup_push(&cleanup);
    spec->path = arena_format(&spec->arena, "%s", path);
    struct reader reader = {.path = spec->path, .arena = &spec->arena};
    reader_use_source(&reader, (struct place){.file = spec->path, .line = 1, .column = 1},
                      spec->path, "the spec");

    const struct node *root = reader_parse(&reader, text, length);
    read_version(&reader, root); // first, since another version may have other keys
    check_top_keys(&reader, root);
    if (root && !node_get(root, "version"))
        reader_fail(&reader, root->place, "the spec needs 'version: %d'", SPEC_VERSION);
    options_read(&reader, root, "the spec", spec_options, spec, NULL);

    list_sizes_collect(&reader, spec);
    spec->sources = reader.sources;
    spec->inputs = reader.inputs;
    spec->outputs = reader.outputs;
    spec->warning_count = VECTOR_COUNT(&reader.warnings, char *);
    spec->warnings = (const char **)arena_adopt(&spec->arena, reader.warnings.data);
    cleanup_pop(&cleanup);
    if (!reader.failed)
        return spec;
    *error = reader.error;
    spec_free(spec);
    return NULL;
}

struct spec *spec_load(const char *path, struct error *error) {
    struct vector text = {0};
    struct spec *spec = NULL;
    if (spec_file_read(path, &text, error))
        spec = spec_parse(path, text.data, text.length, error);
    else
        fail_within(error, "cannot read the spec %s", quoted(path).text);
    vector_free(&text);
    return spec;
}
