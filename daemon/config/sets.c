#include "daemon/config/sets.h"

#include <string.h>

#include "daemon/config/spec.h"
#include "kernels/util/text.h"

const char *const set_type_names[] = {
    [SET_OF_ADDRESSES] = "address", [SET_OF_HOSTS] = "host", NULL};

const struct config_option set_options[] = {
    OPTION("type", "IP addresses and prefixes, or host names.", .type = OPTION_CHOICE,
           .words = set_type_names, INTO(struct set_spec, type), .required = true),
    OPTION("max_entries", "A full set refuses new entries.", NUMBER(1, 1 << 24),
           INTO(struct set_spec, max_entries), .fallback = "2000000"),
    {0},
};

const struct config_option set_reference_options[] = {
    OPTION("set", "The name of one of the spec's sets.", .type = OPTION_TEXT, .required = true,
           .example = "banned"),
    {0},
};

static bool is_set_name(const char *name) {
    enum { MAX_BYTES = 64 };
    for (const char *at = name; *at; at++)
        if (!byte_is_letter(*at) && !byte_is_digit(*at) && *at != '_' && *at != '-')
            return false;
    return *name && *name != '-' && strlen(name) <= MAX_BYTES;
}

void read_sets(const struct option_value *value) {
    struct reader *reader = value->reader;
    struct spec *spec = value->target;
    const struct node *map = value->node;
    u32 count = read_map(reader, map, value->key);
    if (count > MAX_SETS)
        reader_fail(reader, map->place, "a spec has at most %d sets, but this one has %u", MAX_SETS,
                    count);
    for (u32 i = 0; i < count && !reader->failed; i++) {
        struct set_spec *set = &spec->sets[spec->set_count++];
        *set = (struct set_spec){.name = map->keys[i]->text, .place = map->keys[i]->place};
        if (!is_set_name(set->name))
            REFUSE_VALUE(reader, map->keys[i], "a set's name",
                         "; allowed: up to 64 letters, digits, '_' and, but not first, '-'");
        const char *what = arena_format(reader->arena, "set %s", quoted(set->name).text);
        options_check_keys(reader, map->items[i], what, set_options);
        options_read(reader, map->items[i], what, set_options, set, NULL);
    }
}

int spec_find_set(const struct spec *spec, const char *name, struct error *error) {
    const char *names[MAX_SETS + 1] = {0};
    for (u32 i = 0; i < spec->set_count; i++) {
        names[i] = spec->sets[i].name;
        if (strcmp(names[i], name) == 0)
            return (int)i;
    }
    if (spec->set_count)
        fail(error, "no set is named %s; %sallowed: %s", quoted(name).text,
             suggestion(name, names).text, alternatives(names).text);
    else
        fail(error,
             "no set is named %s; a spec declares its sets at the top level, as in 'sets: "
             "{banned: {type: address}}'",
             quoted(name).text);
    return -1;
}

u32 read_set_reference(struct reader *reader, struct spec *spec, const struct node *reference,
                       enum set_type type) {
    options_check_keys(reader, reference, "a reference to a set", set_reference_options);
    const struct node *name = node_get(reference, "set");
    read_text(reader, name, "set");
    if (!spec)
        reader_fail(reader, reference->place,
                    "a trace cannot match on a set; --rule picks the rule that uses it");
    if (!spec || reader->failed)
        return 0;
    struct error error;
    int index = spec_find_set(spec, name->text, &error);
    if (index < 0)
        return reader_fail(reader, name->place, "%s", error.text);
    struct set_spec *set = &spec->sets[index];
    if (set->type != type)
        return reader_fail(reader, name->place, "set '%s' has type %s, and this key needs type %s",
                           set->name, set_type_names[set->type], set_type_names[type]);
    set->is_used = true;
    return 1U << index;
}

void warn_of_unused_sets(struct reader *reader, const struct spec *spec) {
    for (const struct set_spec *set = spec->sets; set < spec->sets + spec->set_count; set++)
        if (!set->is_used)
            reader_warn(reader, set->place,
                        "nothing matches on {set: %s}, so the set's entries have no effect",
                        set->name);
}
