// Prints the JSON Schema that follows from the option tables. `make schema` saves it.
//
// A schema is built as text: the members of a JSON object, without the braces and with ' for ". Two
// schemas are merged by joining them, and of two members with one name the later counts.
#include <ctype.h>
#include <jansson.h>
#include <string.h>

#include "daemon/compile/compile.h"
#include "daemon/compile/stages/all.h"
#include "daemon/config/list_file.h"
#include "daemon/load/load.h"
#include "daemon/ports/driver.h"

#define FORMAT(...) arena_format(&texts, __VA_ARGS__)

static struct arena texts;
static json_t *definitions;

// Joins two lists of members or items. Either may be NULL.
static const char *both(const char *a, const char *b) {
    return a && b ? FORMAT("%s, %s", a, b) : a ? a : b;
}

// The first schema may be NULL.
static const char *either(const char *a, const char *b) {
    return a ? FORMAT("'anyOf': [{%s}, {%s}]", a, b) : b;
}

static const char *replaced(const char *text, const char *part, const char *with) {
    char *result = arena_allocate(&texts, strlen(text) * (strlen(with) + 1) + 1);
    char *end = result;
    for (const char *at; (at = strstr(text, part)); text = at + strlen(part))
        end = stpcpy(mempcpy(end, text, at - text), with);
    stpcpy(end, text);
    return result;
}

static const char *string(const char *text) {
    return FORMAT("'%s'",
                  replaced(replaced(replaced(text, "\\", "\\\\"), "'", "\\u0027"), "\"", "\\'"));
}

static const char *joined(const char *const *words, const char *separator) {
    return words[1] ? FORMAT("%s%s%s", *words, separator, joined(words + 1, separator)) : *words;
}

static json_t *parse(const char *schema) {
    json_error_t error;
    json_t *object = json_loads(FORMAT("{%s}", replaced(schema, "'", "\"")), 0, &error);
    if (!object) {
        log_info("a row's schema is not JSON: %s, in %s", error.text, schema);
        exit(EXIT_RUNTIME);
    }
    return object;
}

// Returns the definition's name, which is lengthened while another schema has that name.
static const char *define(const char *name, const char *schema) {
    json_t *object = parse(schema);
    while (json_object_get(definitions, name) &&
           !json_equal(json_object_get(definitions, name), object))
        name = FORMAT("%s_", name);
    json_object_set_new(definitions, name, object);
    return name;
}

static const char *reference(const char *name) {
    return FORMAT("'$ref': '#/definitions/%s'", name);
}

// JSON Schema's patterns have no flags, so each letter outside a class becomes a class.
static const char *in_either_case(const char *pattern) {
    char *result = arena_allocate(&texts, strlen("[aA]") * strlen(pattern) + 1);
    bool in_class = false;
    for (char *end = result; *pattern; pattern++) {
        in_class = *pattern == '[' || (in_class && *pattern != ']');
        if (isalpha(*pattern) && !in_class)
            end += sprintf(end, "[%c%c]", tolower(*pattern), toupper(*pattern));
        else
            *end++ = *pattern;
    }
    return string(FORMAT("^(%s)$", result));
}

static const char *matching(const char *pattern, const char *allowed) {
    return FORMAT("'type': 'string', 'pattern': %s, 'errorMessage': 'Allowed: %s'",
                  in_either_case(pattern), allowed);
}

// Editors offer the enum, and the pattern admits the other spellings.
static const char *choice(const char *const *words, const char *const *respellings) {
    const char *pattern = joined(words, "|");
    for (; respellings && *respellings; respellings += 2)
        pattern = replaced(pattern, respellings[0], respellings[1]);
    const char *schema = either(FORMAT("'enum': ['%s']", joined(words, "', '")),
                                matching(pattern, joined(words, ", ")));
    return reference(define(FORMAT("%s_words", words[0]), schema));
}

static const char *amount(const char *name, const char *units) {
    const char *pattern = FORMAT("([0-9]+[.]?[0-9]*|[.][0-9]+) *(%s)", units);
    return reference(define(name, matching(pattern, FORMAT("a number and a unit: %s", units))));
}

// A match key also takes a range of numbers.
static const char *number(const struct config_option *option) {
    const char *range = option->many ? "( *- *" NUMBER_PATTERN ")?" : "";
    const char *allowed = FORMAT("a number from %llu to %llu", option->least, option->most);
    // Jansson's integers are signed.
    const char *maximum = option->most >> 63 ? "" : FORMAT(", 'maximum': %llu", option->most);
    return FORMAT("%s, 'type': ['integer', 'string'], 'minimum': %llu%s",
                  matching(FORMAT(NUMBER_PATTERN "%s", range), allowed), option->least, maximum);
}

static const char *schema_of(const struct config_option *option);

struct map {
    const char *properties, *required, *dependencies;
};

static void add_keys(struct map *map, const struct config_option *table) {
    FOR_EACH_OPTION (option, table) {
        const char *const *needs = option->needs;
        if (option->name)
            map->properties =
                both(map->properties, FORMAT("'%s': {%s}", option->name, schema_of(option)));
        else
            add_keys(map, option->keys);
        if (option->required)
            map->required = both(map->required, string(option->name));
        const char *any = NULL;
        for (const char *const *key = needs; key && *key; key++)
            any = both(any, FORMAT("{'required': ['%s']}", *key));
        if (needs)
            map->dependencies =
                both(map->dependencies, FORMAT("'%s': {'anyOf': [%s]}", option->name, any));
    }
}

// A map that needs no key may be left empty, which YAML reads as null.
static const char *map_of(const struct config_option *table) {
    struct map map = {0};
    add_keys(&map, table);
    const char *schema = FORMAT("'type': %s, 'properties': {%s}, 'additionalProperties': false",
                                map.required ? FORMAT("'object', 'required': [%s]", map.required)
                                             : "['object', 'null']",
                                map.properties);
    return both(schema, map.dependencies ? FORMAT("'dependencies': {%s}", map.dependencies) : NULL);
}

static const char *collection(const struct config_option *option) {
    bool list = option->type == OPTION_LIST;
    const char *unit = list ? "Items" : "Properties";
    const char *schema = FORMAT("'type': ['%s' %s], '%s': {%s}", list ? "array" : "object",
                                option->least ? "" : ", 'null'",
                                list ? "items" : "additionalProperties", schema_of(option->item));
    if (option->least)
        schema = FORMAT("%s, 'min%s': %llu", schema, unit, option->least);
    if (option->most)
        schema = FORMAT("%s, 'max%s': %llu", schema, unit, option->most);
    const char *names = both(option->schema, FORMAT("'examples': ['%s']", option->item->name));
    return list ? schema : FORMAT("%s, 'propertyNames': {%s}", schema, names);
}

// NULL where the row's words and pattern are all that it takes.
static const char *type_schema(const struct config_option *option) {
    if (option->type == OPTION_MAP)
        return reference(define(option->name, both(map_of(option->keys), option->schema)));
    switch (option->schema && !option->item ? OPTION_CUSTOM : option->type) {
    case OPTION_BOOLEAN:
        return reference("boolean");
    case OPTION_NUMBER:
        return number(option);
    case OPTION_DURATION:
        return amount("time", "ns|us|ms|s|min|h");
    case OPTION_RATE:
        return amount("rate", "pps|kpps|Mpps|Gpps|bit|kbit|Mbit|Gbit");
    case OPTION_SIZE:
        return amount("size", "B|kB|MB|GB|TB|KiB|MiB|GiB|TiB");
    case OPTION_TEXT:
        return ANY_SCALAR;
    case OPTION_NAME:
        return reference(define("name", ANY_SCALAR ", 'minLength': 1, 'maxLength': 100"));
    case OPTION_PATH:
        return reference(define("file", ANY_SCALAR ", 'minLength': 1"));
    default:
        return option->item ? collection(option) : option->schema;
    }
}

// One value, a list file, a set, or a list of any of these. Maps come only alone or in a flat list.
static const char *one_or_many(const struct config_option *option, const char *one) {
    if (option->type == OPTION_MAP)
        return either(one, FORMAT("'type': 'array', 'items': {%s}", one));
    const char *name = define(option->type == OPTION_TEXT ? "text" : option->name, one);
    const char *many = FORMAT(option->takes_sets ? "%s_values_or_sets" : "%s_values", name);
    const char *maps = FORMAT("{%s}", reference("list_file"));
    if (option->takes_sets)
        maps = FORMAT("%s, {%s}", maps, reference("set_reference"));
    return reference(define(many, FORMAT("'anyOf': [{%s}, %s, {'type': 'array', 'items': {%s}}]",
                                         reference(name), maps, reference(many))));
}

static const char *description_of(const struct config_option *option) {
    const char *text =
        FORMAT("%s%s%s%s", option->help,
               option->bounds ? FORMAT(" Allowed: %s.", option_bounds(option).text) : "",
               option->fallback ? FORMAT(" Default: %s.", option->fallback) : "",
               option->needs_restart ? " A change needs a restart." : "");
    return FORMAT("'description': %s", string(text));
}

static const char *schema_of(const struct config_option *option) {
    const char *schema = type_schema(option);
    const char *example = option->bounds && !option->example ? option->fallback : option->example;
    if (option->words)
        schema = either(schema, choice(option->words, option->respellings));
    if (option->pattern)
        schema = either(schema, matching(option->pattern, FORMAT("a value such as %s", example)));
    if (option->many)
        schema = one_or_many(option, schema);
    if (example)
        schema = FORMAT("%s, 'examples': [%s]", schema, option->item ? example : string(example));
    return both(option->help ? description_of(option) : NULL, schema);
}

// The value of `driver` decides which other keys a port has.
static const char *port_schema(void) {
    const char *cases = NULL;
    for (size_t i = 0; i < DRIVER_COUNT; i++) {
        const struct driver *driver = drivers[i];
        struct config_option mtu = *option_find(port_options, "mtu");
        mtu.most = driver->max_mtu ? driver->max_mtu : mtu.most;
        const char *keys =
            map_of(OPTION_TABLE(INCLUDE(port_options), mtu, INCLUDE(driver->options)));
        const struct config_option *usual = driver->options;
        const char *example =
            both(FORMAT("'driver': '%s'", driver->name),
                 usual->example ? FORMAT("'%s': '%s'", usual->name, usual->example) : NULL);
        cases = both(cases, FORMAT("{'if': {'required': ['driver'], 'properties': {'driver': "
                                   "{%s}}}, 'then': {%s, 'examples': [{%s}]}}",
                                   choice(WORDS(driver->name), NULL), keys, example));
    }
    return FORMAT(
        "'type': 'object', 'required': ['driver'], 'properties': {'driver': {%s}}, 'allOf': [%s]",
        schema_of(option_find(port_options, "driver")), cases);
}

// A stage is a map from its name to its options, or just its name if it needs none. Which own
// stages a program has is not known here, so any other name may be one.
static const char *stage_schema(void) {
    const char *names[STAGE_KIND_COUNT + 1] = {0};
    const char *bare_names[STAGE_KIND_COUNT + 1] = {0};
    const char *by_name = NULL;
    const char *by_pattern = NULL;
    for (u32 kind = 0, bare = 0; kind < STAGE_KIND_COUNT; kind++) {
        const struct stage_type *type = stage_types()[kind];
        const char *keys = map_of(OPTION_TABLE(INCLUDE(type->options), INCLUDE(stage_options)));
        const char *name = define(FORMAT("%s_stage", type->name),
                                  FORMAT("'description': %s, %s", string(type->help), keys));
        names[kind] = type->name;
        if (!json_object_get(json_object_get(definitions, name), "required"))
            bare_names[bare++] = type->name;
        by_name = both(by_name, FORMAT("'%s': {%s}", type->name, reference(name)));
        by_pattern =
            both(by_pattern, FORMAT("%s: {%s}", in_either_case(type->name), reference(name)));
    }
    const char *own = FORMAT("(?!(%s)$)[a-zA-Z][a-zA-Z0-9_]{0,31}", joined(names, "|"));
    const char *own_keys = FORMAT("'description': 'Not built in, so it must be your own stage.', "
                                  "%s, 'additionalProperties': {%s}",
                                  map_of(stage_options), ANY_SCALAR);
    const char *map =
        FORMAT("'type': 'object', 'minProperties': 1, 'maxProperties': 1, 'properties': {%s}, "
               "'patternProperties': {%s, %s: {%s}}, 'additionalProperties': false",
               by_name, by_pattern, in_either_case(own), own_keys);
    return either(map, either(choice(bare_names, NULL), matching(own, "a stage without options")));
}

int main(void) {
    definitions = json_object();
    define("boolean",
           either("'type': 'boolean'", matching("true|false|yes|no|on|off", "true, false")));
    define("list_file", map_of(list_file_options));
    define("set_reference", map_of(set_reference_options));
    define("port", port_schema());
    define("stage", stage_schema());
    json_t *schema =
        parse(FORMAT("'$schema': 'http://json-schema.org/draft-07/schema#', 'title': 'gpuwire "
                     "spec', '$comment': 'Written by: make schema', %s, 'patternProperties': "
                     "{'^%s': {'description': 'Ignored, as a home for anchors.'}}",
                     map_of(spec_options), IGNORED_KEY_PREFIX));
    json_object_set_new(schema, "definitions", definitions);
    bool written =
        json_dumpf(schema, stdout, JSON_INDENT(2)) == 0 && puts("") >= 0 && !fflush(stdout);
    json_decref(schema);
    arena_free(&texts);
    return written ? EXIT_OK : EXIT_RUNTIME;
}
