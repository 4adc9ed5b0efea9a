#include "daemon/config/options.h"

#include <string.h>

#include "daemon/base/units.h"
#include "kernels/abi/verdict.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "a field of any width is copied from the start of a u64");

const char *const action_names[] = {[ACTION_PASS] = "pass",   [ACTION_DROP] = "drop",
                                    [ACTION_RESET] = "reset", [ACTION_COUNT] = "count",
                                    [ACTION_FIX] = "fix",     NULL};

const struct config_option *option_find(const struct config_option *table, const char *key) {
    FOR_EACH_OPTION (option, table) {
        const struct config_option *found = option->name ? option : option_find(option->keys, key);
        if (found && strcmp(found->name, key) == 0)
            return found;
    }
    return NULL;
}

static void collect_names(const struct config_option *table, struct vector *names) {
    FOR_EACH_OPTION (option, table)
        if (option->name)
            *(const char **)vector_extend(names, sizeof(char *)) = option->name;
        else
            collect_names(option->keys, names);
}

void options_check_keys(struct reader *reader, const struct node *map, const char *what,
                        const struct config_option *table) {
    for (u32 i = 0, count = read_map(reader, map, what); map && i < count && !reader->failed; i++) {
        const struct node *key = map->keys[i];
        if (option_find(table, key->text))
            continue;
        struct vector names = {0};
        collect_names(table, &names);
        vector_extend(&names, sizeof(char *));
        const char *const *allowed = (const char *const *)names.data;
        reader_fail(reader, key->place, "unknown key %s in %s; %sallowed: %s",
                    quoted(key->text).text, what, suggestion(key->text, allowed).text,
                    alternatives(allowed).text);
        vector_free(&names);
    }
}

struct phrase option_bounds(const struct config_option *option) {
    const char *const *bounds = option->bounds;
    struct phrase phrase;
    if (option->type == OPTION_SIZE)
        snprintf(phrase.text, sizeof phrase.text, "%s or more", bounds[0]);
    else if (option->type == OPTION_RATE)
        snprintf(phrase.text, sizeof phrase.text, "%s to %s, or %s to %s", bounds[0], bounds[1],
                 bounds[2], bounds[3]);
    else
        snprintf(phrase.text, sizeof phrase.text, "%s to %s", bounds[0], bounds[1]);
    return phrase;
}

union stored_value {
    u64 number;
    const char *text;
    struct speed speed;
};

static bool parse_rate(const struct config_option *option, const char *text, struct speed *speed) {
    struct speed least;
    struct speed most;
    if (option->words && word_index(text, option->words) >= 0)
        return true;
    return parse_speed(text, speed) && parse_speed(option->bounds[2 * speed->in_bits], &least) &&
           parse_speed(option->bounds[2 * speed->in_bits + 1], &most) &&
           speed->per_second >= least.per_second && speed->per_second <= most.per_second;
}

// Returns false, with what is allowed, where the text is no value of the row's type.
static bool parse_scalar(const struct config_option *option, const char *text,
                         union stored_value *value, struct error *allowed) {
    u64 *number = &value->number;
    u64 least;
    u64 most;
    switch (option->type) {
    case OPTION_BOOLEAN:
        *number = parse_bool(text) > 0;
        return parse_bool(text) >= 0 || fail(allowed, "true or false");
    case OPTION_NUMBER:
        return (parse_number(text, number) && *number >= option->least &&
                *number <= option->most) ||
               fail(allowed, "a number from %llu to %llu, without leading zeros", option->least,
                    option->most);
    case OPTION_CHOICE:
    case OPTION_ACTION:
        *number = word_index(text, option->type == OPTION_ACTION ? action_names : option->words);
        return word_index(text, option->words) >= 0 ||
               fail(allowed, "%s", alternatives(option->words).text);
    case OPTION_DURATION:
        return (parse_duration(text, number) && parse_duration(option->bounds[0], &least) &&
                parse_duration(option->bounds[1], &most) && *number >= least && *number <= most) ||
               fail(allowed, "%s, in ns, us, ms, s, min or h", option_bounds(option).text);
    case OPTION_RATE:
        return parse_rate(option, text, &value->speed) ||
               fail(allowed, "%s", option_bounds(option).text);
    case OPTION_SIZE:
        return (parse_size(text, number) && parse_size(option->bounds[0], &least) &&
                *number >= least) ||
               fail(allowed, "%s, such as 100MB or 2GiB", option_bounds(option).text);
    default:
        value->text = text;
        return true;
    }
}

static bool is_choice(const struct config_option *option) {
    return option->type == OPTION_CHOICE || option->type == OPTION_ACTION;
}

static void store_scalar(struct reader *reader, const struct node *node, const char *what,
                         const struct config_option *option, void *target) {
    const char *key = option->name;
    if (option->type == OPTION_NAME && strcmp(key, "name") == 0)
        key = arena_format(reader->arena, "%s's name", what);
    const char *text = option->type == OPTION_NAME   ? read_name(reader, node, key)
                       : option->type == OPTION_PATH ? read_path(reader, node, key)
                                                     : read_text(reader, node, key);
    union stored_value value = {0};
    struct error allowed;
    if (reader->failed)
        return;
    if (parse_scalar(option, text, &value, &allowed))
        memcpy((char *)target + option->offset, &value, option->size);
    else
        reader_fail(reader, node->place, "%s cannot be %s; %sallowed: %s", key, quoted(text).text,
                    is_choice(option) ? suggestion(text, option->words).text : "", allowed.text);
}

static bool has_what_it_needs(const struct config_option *option, const struct node *map) {
    for (const char *const *key = option->needs; key && *key; key++)
        if (node_get(map, *key))
            return true;
    return !option->needs;
}

static void store_plain_value(struct reader *reader, const struct node *map, const char *what,
                              const struct config_option *option, void *target) {
    const struct node *node = node_get(map, option->name);
    struct node fallback = {.kind = NODE_SCALAR, .text = option->fallback};
    if (!node && map && option->required)
        reader_fail(reader, map->place, "%s needs '%s'%s%s", what, option->name,
                    is_choice(option) ? ": " : "",
                    is_choice(option) ? alternatives(option->words).text : "");
    if (option->many || option->type == OPTION_CUSTOM || option->type > OPTION_MAP)
        return;
    if (option->type == OPTION_MAP) {
        options_check_keys(reader, node, option->name, option->keys);
        if (!option->read)
            options_read(reader, node, option->name, option->keys, target, NULL);
    } else if (node || (option->fallback && has_what_it_needs(option, map))) {
        store_scalar(reader, node ? node : &fallback, what, option, target);
    }
}

static void fail_needs(struct reader *reader, const struct node *map,
                       const struct config_option *option) {
    const char *keys = option->needs[0];
    for (const char *const *key = option->needs + 1; *key; key++)
        keys = arena_format(reader->arena, "%s' or '%s", keys, *key);
    reader_fail(reader, node_key(map, option->name)->place, "%s needs '%s' beside it%s",
                option->name, keys, option->advice ? option->advice : "");
}

void options_read(struct reader *reader, const struct node *map, const char *what,
                  const struct config_option *table, void *target, void *context) {
    FOR_EACH_OPTION (option, table)
        if (option->name)
            store_plain_value(reader, map, what, option, target);
    FOR_EACH_OPTION (option, table) {
        const struct node *node = option->name ? node_get(map, option->name) : NULL;
        if (node && option->read && !reader->failed)
            option->read(&(struct option_value){.reader = reader,
                                                .what = what,
                                                .key = option->name,
                                                .map = map,
                                                .node = node,
                                                .target = target,
                                                .field = (char *)target + option->offset,
                                                .context = context});
        if (node && !has_what_it_needs(option, map))
            fail_needs(reader, map, option);
    }
}

static union stored_value stored(const struct config_option *option, const void *target) {
    union stored_value value = {0};
    memcpy(&value, (const char *)target + option->offset, option->size);
    return value;
}

void options_describe(const struct config_option *table, const struct node *map, const void *target,
                      FILE *plan) {
    FOR_EACH_OPTION (option, table) {
        if (!option->shown || (option->shown == SHOWN_IF_GIVEN && !node_get(map, option->name)))
            continue;
        u64 number = stored(option, target).number;
        if (is_choice(option))
            fprintf(plan, ", %s: %s", option->name,
                    (option->type == OPTION_ACTION ? action_names : option->words)[number]);
        else
            fprintf(plan, ", %s: %llu", option->name, number);
    }
}

static bool differs(const struct config_option *option, const char *running, const char *next) {
    if (option->type < OPTION_TEXT || option->type > OPTION_PATH)
        return memcmp(running + option->offset, next + option->offset, option->size) != 0;
    const char *a = stored(option, running).text;
    const char *b = stored(option, next).text;
    return a && b ? strcmp(a, b) != 0 : a != b;
}

const char *options_changed(const struct config_option *table, const void *running,
                            const void *next) {
    FOR_EACH_OPTION (option, table)
        if (option->needs_restart && differs(option, running, next))
            return option->name;
    return NULL;
}
