#include "tools/cli/set_values.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/files.h"
#include "daemon/config/list_file.h"
#include "daemon/sets/values.h"

static const char *name_of(const char *path) {
    return strcmp(path, "-") == 0 ? "standard input" : path;
}

bool set_text_read(const char *path, struct vector *text, struct error *error) {
    if (strcmp(path, "-") == 0 ? file_read_rest(STDIN_FILENO, text) : file_read_all(path, text))
        return true;
    return fail(error, "cannot read %s: %s", name_of(path), strerror(errno));
}

bool set_text_parse(const char *path, const struct vector *text, enum set_type type, u64 expires_ms,
                    struct set_writer *writer, struct error *error) {
    char *rest = text->data;
    if (strlen(rest) != text->length)
        return fail(error, "%s holds a NUL byte; it must be text in UTF-8", name_of(path));
    const char *ending = strchr(rest, '\n') ? "\n" : "\r";
    for (size_t number = 1; rest; number++) {
        const char *value = list_line_content(strsep(&rest, ending), false);
        if (*value && *value != ';' &&
            !set_value_parse(type, value, true, expires_ms, writer, error))
            return fail_within(error, "%s, line %zu", name_of(path), number);
    }
    return true;
}

static bool apply_all(struct set *set, struct set_writer *writer, u32 max_entries,
                      struct error *error) {
    set_write_seal(writer);
    struct set_bytes stream = {writer->bytes.data, writer->bytes.length};
    for (struct set_bytes records; set_read_block(&stream, set->type, &records) == BLOCK_SOUND;)
        for (struct set_record record; set_read_record(&records, &record);)
            if (set_apply(set, record, 0, max_entries, error) == SET_REFUSED)
                return false;
    return true;
}

// NAME=FILE
static bool fill_set(const char *option, struct spec *spec, struct set *sets, struct error *error) {
    const char *equals = strchr(option, '=');
    if (!equals)
        return fail(error, "%s is not NAME=FILE", quoted(option).text);
    char name[256];
    snprintf(name, sizeof name, "%.*s", (int)(equals - option), option);
    int index = spec_find_set(spec, name, error);
    if (index < 0)
        return false;
    const struct set_spec *declared = &spec->sets[index];
    struct set *set = &sets[index];
    if (!spec->program->sets[index] && !set_init(set, declared->type, error))
        return false;
    spec->program->sets[index] = &set->table.head;

    // So that no output overwrites the file.
    struct file_use *use = arena_allocate(&spec->arena, sizeof *use);
    *use = (struct file_use){equals + 1, "the file of a set", FILE_COMPILED, spec->sources};
    spec->sources = use;

    struct vector text = {0};
    struct set_writer writer = {0};
    bool filled = set_text_read(use->path, &text, error) &&
                  set_text_parse(use->path, &text, set->type, SET_EXPIRES_NEVER, &writer, error) &&
                  apply_all(set, &writer, declared->max_entries, error);
    vector_free(&text);
    vector_free(&writer.bytes);
    return filled;
}

bool sets_from_options(const struct arguments *arguments, struct spec *spec, struct set *sets,
                       struct error *error) {
    const struct given_option *options = arguments->options.data;
    for (size_t i = 0; i < VECTOR_COUNT(&arguments->options, struct given_option); i++)
        if (strcmp(options[i].name, "set") == 0 && !fill_set(options[i].value, spec, sets, error))
            return fail_within(error, "--set");
    for (u32 i = 0; i < spec->set_count; i++)
        if (spec->sets[i].is_used && !spec->program->sets[i])
            log_info("set '%s' is empty here; --set %s=FILE fills it", spec->sets[i].name,
                     spec->sets[i].name);
    return true;
}
