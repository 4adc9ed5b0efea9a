#include <stdio.h>

#include "daemon/ports/driver.h"
#include "tools/cli/command.h"

static void print_port(const struct spec *spec, const struct port_spec *port) {
    printf("port %s: %s, %s", port->name, port->driver->name, port->summary);
    if (port->passive)
        printf(", passive");
    if (port->queues)
        printf(", %u queue%s", port->queues, plural(port->queues));
    if (port->mtu)
        printf(", mtu %u", port->mtu);
    if (port->receives && !port->takes_all)
        printf(", unmatched traffic %s", port->drop_unmatched || port->passive
                                             ? "is discarded"
                                             : port->driver->unmatched_fate);
    putchar('\n');
    if (port->driver->describe)
        port->driver->describe(spec, port - spec->ports, stdout);
}

static int check(const struct arguments *arguments) {
    const struct spec *spec = arguments->spec;
    printf("device: %s", device_kind_names[spec->device.kind]);
    if (spec->device.numbered)
        printf(":%u", spec->device.number);
    struct layout layout = spec->device.layout;
    if (layout.kind != LAYOUT_FUSED)
        printf(", layout %s with %u processor%s a queue", layout_names[layout.kind],
               layout.processors, plural(layout.processors));
    putchar('\n');
    if (spec->on_stop != STOP_DROP)
        printf("while no daemon runs: %s\n",
               spec->on_stop == STOP_BYPASS ? "traffic passes unfiltered" : "the links are down");
    if (spec->downs_partners)
        printf("a link that goes down takes its partner down\n");
    for (u32 i = 0; i < spec->port_count; i++)
        print_port(spec, &spec->ports[i]);
    for (const struct set_spec *set = spec->sets; set < spec->sets + spec->set_count; set++)
        printf("set %s: type %s, max_entries %u\n", set->name, set_type_names[set->type],
               set->max_entries);
    printf("%s%s is valid\n", spec->plan, spec->path);
    return EXIT_OK;
}

const struct command check_command = {
    "check", " SPEC", "Validate a spec and its list files, and print the plan.", NULL, check};
