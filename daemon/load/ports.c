#include "daemon/load/ports.h"

#include <string.h>

#include "daemon/ports/driver.h"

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

void read_ports(const struct option_value *value) {
    struct reader *reader = value->reader;
    const struct node *ports = value->node;
    u32 count = read_map(reader, ports, value->key);
    if (count == 0 || count > MAX_PORTS)
        reader_fail(reader, ports->place, "a spec has 1 to %d ports, but this one has %u",
                    MAX_PORTS, count);
    for (u32 i = 0; i < count && !reader->failed; i++)
        read_one_port(reader, value->target, ports->keys[i], ports->items[i]);
}

void warn_of_ports(struct reader *reader, const struct spec *spec) {
    for (u32 i = 0; i < spec->port_count; i++) {
        const struct port_spec *port = &spec->ports[i];
        if (port->receives && !port->takes_all && !node_get(port->node, "unmatched"))
            reader_warn(
                reader, port->place,
                "port '%s' has no catch-all pipeline, so ARP and whatever else is unmatched "
                "stops there; add a pipeline without 'match', or set 'unmatched'",
                port->name);
        if (port->driver->warn)
            port->driver->warn(reader, port);
    }
}
