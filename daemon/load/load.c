#include "daemon/load/load.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/memory_guard.h"
#include "daemon/base/threads.h"
#include "daemon/compile/compile.h"
#include "daemon/compile/stages/all.h"
#include "daemon/compile/stages/own_state.h"
#include "daemon/config/file_uses.h"
#include "daemon/config/list_limits.h"
#include "daemon/config/list_sizes.h"
#include "daemon/ports/driver.h"

enum { SPEC_VERSION = 1, LEAST_MTU = 68, MOST_MTU = 65535 };
enum { LEAST_FLOWS = 16, MOST_FLOWS = 128 << 20 };

static void read_engine(struct reader *reader, struct spec *spec, const struct node *engine) {
    read_keys(reader, engine, "engine",
              WORDS("device", "layout", "processors", "flows", "flow_timeout", "on_failure",
                    "stall_timeout"),
              NULL);
    spec->on_failure = read_choice(reader, engine, "on_failure", failure_mode_names, MODE_NORMAL);
    spec->stall_timeout_ns =
        read_duration(reader, engine, "stall_timeout", "50ms", "1h", 200 * NS_PER_MS);
    spec->flows = read_number(reader, engine, "flows", LEAST_FLOWS, MOST_FLOWS, 0);
    spec->flow_timeout_s =
        read_duration(reader, engine, "flow_timeout", "1s", "24h", 600 * NS_PER_S) / NS_PER_S;
    struct layout *layout = &spec->device.layout;
    layout->kind = read_choice(reader, engine, "layout", layout_names, LAYOUT_FUSED);
    if (layout->kind != LAYOUT_FUSED)
        layout->processors = read_number(reader, engine, "processors", 1, MAX_PROCESSORS, 2);
    else if (node_get(engine, "processors"))
        reader_fail(reader, node_key(engine, "processors")->place,
                    "processors needs layout split or cpu_receive; a fused worker is its own");

    const struct node *device = node_get(engine, "device");
    const char *text = read_text(reader, device, "device");
    struct error error;
    if (text && !device_parse(text, &spec->device, &error))
        reader_fail(reader, device->place, "%s", error.text);
}

// A port's values are scalars, or lists of them.
static const struct setting *settings_of(struct arena *arena, const struct node *port) {
    struct setting *settings = arena_allocate(arena, (port->count + 1) * sizeof *settings);
    for (u32 i = 0, count = 0; i < port->count; i++) {
        const struct node *node = port->items[i];
        const char *value = node->kind == NODE_SCALAR ? node->text : "";
        for (u32 item = 0; node->kind == NODE_LIST && item < node->count; item++)
            value = arena_format(arena, "%s\n%s", value, node->items[item]->text);
        if (strcmp(port->keys[i]->text, "unmatched") != 0)
            settings[count++] = (struct setting){port->keys[i]->text, value};
    }
    return settings;
}

static void read_one_port(struct reader *reader, struct spec *spec, const struct node *key,
                          const struct node *node) {
    const char *driver_names[DRIVER_COUNT + 1] = {0};
    for (size_t i = 0; i < DRIVER_COUNT; i++)
        driver_names[i] = drivers[i]->name;

    struct port_spec *port = &spec->ports[spec->port_count];
    port->name = read_name(reader, key, "a port's name");
    port->place = key->place;
    const char *what = arena_format(reader->arena, "port %s", quoted(key->text).text);
    read_map(reader, node, what);
    if (!node_get(node, "driver"))
        reader_fail(reader, key->place, "%s needs 'driver': %s", what,
                    alternatives(driver_names).text);
    port->driver = drivers[read_choice(reader, node, "driver", driver_names, 0)];
    read_keys(reader, node, what, WORDS("driver", "queues", "mtu", "unmatched"),
              port->driver->keys);
    port->queues = read_number(reader, node, "queues", 1, MAX_PORT_QUEUES, 0);
    port->mtu = read_number(reader, node, "mtu", LEAST_MTU, MOST_MTU, 0);
    port->drop_unmatched = read_choice(reader, node, "unmatched", WORDS("host", "drop"), 0);
    port->unmatched_stated = node_get(node, "unmatched");
    port->receives = true;
    port->in_pool = port->driver->in_pool;
    if (!reader->failed)
        port->driver->read(reader, node, spec, port);
    if (!reader->failed)
        port->settings = settings_of(reader->arena, node);
    spec->port_count++;
}

static void read_ports(struct reader *reader, struct spec *spec, const struct node *ports) {
    if (!ports)
        return;
    u32 count = read_map(reader, ports, "ports");
    if (count == 0 || count > MAX_PORTS)
        reader_fail(reader, ports->place, "a spec has 1 to %d ports, but this one has %u",
                    MAX_PORTS, count);
    for (u32 i = 0; i < count && !reader->failed; i++)
        read_one_port(reader, spec, ports->keys[i], ports->items[i]);
}

// Keys that start with "x-" are a home for anchors.
static void read_top_keys(struct reader *reader, const struct node *root) {
    for (u32 i = 0, count = read_map(reader, root, "the spec"); i < count; i++) {
        struct node entry = {NODE_MAP, .count = 1, .keys = &root->keys[i]};
        if (strncmp(root->keys[i]->text, "x-", 2) != 0)
            read_keys(reader, &entry, "the spec",
                      WORDS("version", "engine", "audit", "ports", "pipelines"), NULL);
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

static void warn_of_ports(struct reader *reader, const struct spec *spec) {
    for (u32 i = 0; i < spec->port_count; i++) {
        const struct port_spec *port = &spec->ports[i];
        if (port->receives && !port->takes_all && !port->unmatched_stated)
            reader_warn(
                reader, port->place,
                "port '%s' has no catch-all pipeline, so ARP and whatever else is unmatched "
                "stops there; add a pipeline without 'match', or set 'unmatched'",
                port->name);
        if (port->driver->warn)
            port->driver->warn(reader, port);
    }
}

struct spec *spec_parse(const char *path, const char *text, size_t length, struct error *error) {
    struct spec *spec = allocate(1, sizeof *spec);
    struct cleanup cleanup = {.run = spec_clean_up, .context = spec};
    cleanup_push(&cleanup);
    spec->path = arena_format(&spec->arena, "%s", path);
    struct reader reader = {.path = spec->path, .arena = &spec->arena};
    reader_use_source(&reader, (struct place){spec->path, 1, 1}, spec->path, "the spec");

    const struct node *root = reader_parse(&reader, text, length);
    read_version(&reader, root); // first, since another version may have other keys
    read_top_keys(&reader, root);
    if (root && !node_get(root, "version"))
        reader_fail(&reader, root->place, "the spec needs 'version: %d'", SPEC_VERSION);
    read_engine(&reader, spec, node_get(root, "engine"));
    read_audit(&reader, &spec->taps, node_get(root, "audit"));
    read_ports(&reader, spec, read_required(&reader, root, "ports", "the spec"));
    const struct node *pipelines = read_required(&reader, root, "pipelines", "the spec");
    if (!reader.failed)
        list_limits_check(&reader, pipelines);
    if (!reader.failed)
        program_compile(&reader, spec, pipelines, stage_types());
    if (!reader.failed) {
        own_state_reserve(spec->program);
        warn_of_ports(&reader, spec);
    }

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
