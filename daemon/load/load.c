#include "daemon/load/load.h"

#include <string.h>

#include "daemon/base/log.h"
#include "daemon/base/memory_guard.h"
#include "daemon/compile/compile.h"
#include "daemon/compile/stages/all.h"
#include "daemon/compile/stages/own.h"
#include "daemon/config/list_copies.h"
#include "daemon/config/list_sizes.h"
#include "daemon/ports/driver.h"
#include "kernels/net/match.h"

enum { SPEC_VERSION = 1 };

#define X(name) #name,
static const char *const driver_names[] = {DRIVERS(X) NULL};
#undef X

static void read_driver(const struct option_value *value) {
    struct port_spec *port = value->target;
    port->driver = drivers[word_index(value->node->text, driver_names)];
    port->in_pool = port->driver->in_pool;
}

const struct config_option port_options[] = {
    OPTION("driver", "What moves the packets.", .type = OPTION_CHOICE, .words = driver_names,
           .required = true, .needs_restart = true, .read = read_driver),
    OPTION("queues", "The default depends on the driver.", NUMBER(1, MAX_PORT_QUEUES),
           INTO(struct port_spec, queues), .needs_restart = true),
    OPTION("mtu", "Without the Ethernet header and tags. A longer frame is not sent.",
           NUMBER(68, 65535), INTO(struct port_spec, mtu), .needs_restart = true),
    OPTION("unmatched", "What no pipeline matches is left to the host, or dropped.",
           CHOICE("host", "drop"), INTO(struct port_spec, drop_unmatched)),
    {0},
};

static void read_one_port(struct reader *reader, struct spec *spec, const struct node *key,
                          const struct node *node) {
    struct port_spec *port = &spec->ports[spec->port_count++];
    *port = (struct port_spec){.name = read_name(reader, key, "a port's name"),
                               .place = key->place,
                               .node = node,
                               .receives = true};
    const char *what = arena_format(reader->arena, "port %s", quoted(key->text).text);
    read_map(reader, node, what);
    if (!node_get(node, "driver"))
        reader_fail(reader, key->place, "%s needs 'driver': %s", what,
                    alternatives(driver_names).text);
    options_read(reader, node, what, port_options, port, NULL);
    if (!reader->failed)
        options_check_keys(reader, node, what,
                           OPTION_TABLE(INCLUDE(port_options), INCLUDE(port->driver->options)));
    if (!reader->failed)
        port->driver->read(reader, node, spec, port);
    for (const struct port_spec *other = spec->ports; port->interface && other < port; other++)
        if (other->interface && strcmp(other->interface, port->interface) == 0)
            reader_fail(reader, node_get(node, "interface")->place,
                        "port '%s' already has interface '%s'; a pipeline may forward to the port "
                        "that it is from",
                        other->name, port->interface);
}

static void read_ports(const struct option_value *value) {
    struct reader *reader = value->reader;
    const struct node *ports = value->node;
    u32 count = read_map(reader, ports, value->key);
    if (count == 0 || count > MAX_PORTS)
        reader_fail(reader, ports->place, "a spec has 1 to %d ports, but this one has %u",
                    MAX_PORTS, count);
    for (u32 i = 0; i < count && !reader->failed; i++)
        read_one_port(reader, value->target, ports->keys[i], ports->items[i]);
}

// These warnings depend on the pipelines.
static void warn_of_ports(struct reader *reader, const struct spec *spec) {
    for (u32 i = 0; i < spec->port_count; i++) {
        const struct port_spec *port = &spec->ports[i];
        if (port->receives && !port->passive && !port->takes_all &&
            !node_get(port->node, "unmatched"))
            reader_warn(
                reader, port->place,
                "port '%s' has no catch-all pipeline, so ARP and whatever else is unmatched "
                "stops there; add a pipeline without 'match', or set 'unmatched'",
                port->name);
        if (port->driver->warn)
            port->driver->warn(reader, port);
    }
}

static void trace_forwarding(struct reader *reader, struct spec *spec, const struct node *nodes) {
    for (u32 i = 0; i < spec->pipeline_count; i++) {
        const struct pipeline *pipeline = &spec->program->pipelines[i];
        struct port_spec *from = &spec->ports[spec->pipelines[i].from];
        if (!pipeline->forward)
            continue;
        u32 to = PROGRAM_AT(spec->program, struct forward_options, pipeline->forward)->port;
        from->forwards_to |= 1U << to;
        if (spec->ports[to].passive && !from->passive)
            reader_fail(reader, nodes->items[i]->place,
                        "pipeline '%s' would lose all its packets, since port '%s' is passive",
                        spec->pipelines[i].name, spec->ports[to].name);
    }
}

// For a key of `engine` that acts on the ports' interfaces.
static void check_ports_for(struct reader *reader, const struct spec *spec, const char *key,
                            bool needs_partners) {
    for (u32 i = 0; i < spec->port_count; i++) {
        const struct port_spec *port = &spec->ports[i];
        if (port->driver != &xdp_driver)
            reader_fail(reader, port->place, "engine.%s needs xdp ports, and port '%s' is %s", key,
                        port->name, port->driver->name);
        if (needs_partners && port->forwards_to && !port->passive && spec_find_partner(spec, i) < 0)
            reader_fail(reader, port->place,
                        "port '%s' has no partner, which engine.%s needs: two ports must forward "
                        "only to each other",
                        port->name, key);
    }
}

static bool matches_on_sets(const struct program *program, u32 offset) {
    const struct match *match = PROGRAM_AT(program, struct match, offset);
    const struct condition *conditions = (const struct condition *)(match + 1);
    for (u64 i = 0; offset && i < match->count; i++)
        if (conditions[i].sets)
            return true;
    return offset && matches_on_sets(program, match->inner);
}

// Steering knows no sets, and what it has once given to the engine cannot go to the host.
static void check_steering(struct reader *reader, const struct spec *spec,
                           const struct node *nodes) {
    for (u32 i = 0; i < spec->pipeline_count; i++) {
        const struct port_spec *from = &spec->ports[spec->pipelines[i].from];
        if (matches_on_sets(spec->program, spec->program->pipelines[i].match) &&
            !port_takes_everything(from))
            reader_fail(reader, node_get(nodes->items[i], "match")->place,
                        "pipeline '%s' matches on a set, so port '%s' cannot leave traffic to the "
                        "host; add a pipeline without 'match', or use the set in an acl rule",
                        spec->pipelines[i].name, from->name);
    }
}

static void read_pipelines(const struct option_value *value) {
    struct reader *reader = value->reader;
    struct spec *spec = value->target;
    list_limits_check(reader, value->node);
    if (!reader->failed)
        program_compile(reader, spec, value->node, stage_types());
    if (reader->failed)
        return;
    trace_forwarding(reader, spec, value->node);
    check_steering(reader, spec, value->node);
    if (spec->on_stop != STOP_DROP)
        check_ports_for(reader, spec, "on_stop", spec->on_stop == STOP_BYPASS);
    if (spec->downs_partners)
        check_ports_for(reader, spec, "on_link_down", true);
    own_state_reserve(spec->program);
    warn_of_ports(reader, spec);
    warn_of_unused_sets(reader, spec);
}

const struct config_option spec_options[] = {
    OPTION("version", "The version of the spec's format.", .required = true,
           .schema = "'enum': [1]", .pattern = "1|0x0*1", .example = "1"),
    OPTION("engine", "Where and how the pipelines run.", MAP(engine_options)),
    OPTION("audit", "Logs drops and the hits of rules, as JSON lines or as Suricata's EVE.",
           MAP(audit_options), INTO(struct spec, taps), .read = read_audit),
    OPTION("ports", "A map of name to port.",
           DICTIONARY_OF(OPTION("outside", NULL, .schema = "'$ref': '#/definitions/port'")),
           .least = 1, .most = MAX_PORTS, .schema = "'minLength': 1, 'maxLength': 100",
           .required = true, .read = read_ports),
    OPTION("sets",
           "A map of name to set, whose entries 'gpuwire set' changes while the daemon runs.",
           DICTIONARY_OF(OPTION("banned", NULL, MAP(set_options))), .most = MAX_SETS,
           .schema = "'pattern': '" SET_NAME_PATTERN "'", .read = read_sets),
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
        REFUSE_VALUE(reader, version, "version", "; this release reads version %d", SPEC_VERSION);
}

static struct spec *parse(const char *path, const char *text, size_t length,
                          struct list_copies *copies, struct error *error) {
    struct spec *spec = allocate(1, sizeof *spec);
    struct cleanup cleanup = {.run = spec_clean_up, .context = spec};
    cleanup_push(&cleanup);
    spec->path = arena_format(&spec->arena, "%s", path);
    struct reader reader = {.path = spec->path, .arena = &spec->arena, .copies = copies};
    reader_use_file(&reader, (struct place){.file = spec->path, .line = 1, .column = 1}, spec->path,
                    "the spec", FILE_COMPILED);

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

struct spec *spec_parse(const char *path, const char *text, size_t length, struct error *error) {
    return parse(path, text, length, NULL, error);
}

// If the spec has come to read a list in a way that its copy does not suit, as from another column,
// the short file is all there is.
static struct spec *parse_without_shrunk(struct spec *spec, const char *path,
                                         const struct vector *text, struct list_copies *copies,
                                         struct error *error) {
    size_t of_broken_lists = copies->replaced.length;
    if (!list_copies_blame_shrunk(copies, spec))
        return spec;
    spec_free(spec);
    spec = parse(path, text->data, text->length, copies, error);
    if (spec)
        return spec;
    log_warning("%s; taking the lists that have shrunk after all", error->text);
    copies->replaced.length = of_broken_lists;
    return parse(path, text->data, text->length, copies, error);
}

// A reading stops at its first error, so each finds one more broken list.
static struct spec *parse_with_copies(const char *path, const struct vector *text,
                                      const char *directory, struct error *error) {
    struct list_copies copies = {.directory = directory};
    struct spec *spec = parse(path, text->data, text->length, &copies, error);
    while (!spec && copies.worth_retrying) {
        list_copy_announce(error);
        copies.worth_retrying = false;
        spec = parse(path, text->data, text->length, &copies, error);
    }
    if (spec)
        spec = parse_without_shrunk(spec, path, text, &copies, error);
    vector_free(&copies.replaced);
    arena_free(&copies.arena);
    return spec;
}

struct spec *spec_load_to_start(const char *path, const char *directory, struct error *error) {
    struct vector text = {0};
    struct spec *spec = NULL;
    if (!spec_file_read(path, &text, error))
        fail_within(error, "cannot read the spec %s", quoted(path).text);
    else if (directory)
        spec = parse_with_copies(path, &text, directory, error);
    else
        spec = spec_parse(path, text.data, text.length, error);
    vector_free(&text);
    return spec;
}

struct spec *spec_load(const char *path, struct error *error) {
    return spec_load_to_start(path, NULL, error);
}
