#include "daemon/compile/stages/mac.h"
#include "daemon/compile/stages/schedule.h"

static void read_to(const struct option_value *value) {
    const struct stage_build *build = value->context;
    struct spec *spec = build->builder->spec;
    struct forward_options *options = value->target;
    options->port = read_port(value, spec);
    struct port_spec *port = &spec->ports[options->port];
    const struct port_spec *source = &spec->ports[build->pipeline->from];
    bool copies = source->driver != port->driver && !(source->in_pool && port->in_pool);
    port->is_egress = port->forwarded_to = true;
    port->copies_from |= (u32)copies << build->pipeline->from;
    fprintf(build->builder->plan, " to %s%s%s", port->name,
            copies ? " (a copy: the two drivers cannot share buffers)" : "",
            options->swap_mac ? ", swap_mac" : "");
}

static void read_schedule(const struct option_value *value) {
    schedule_compile(value->context, value->node, ((struct forward_options *)value->target)->port);
}

static const struct config_option keys[] = {
    OPTION("to", "The name of a port.", .type = OPTION_TEXT, .required = true, .read = read_to,
           .example = "outside"),
    OPTION("src_mac", "Replaces the source address.", MAC_ADDRESS(read_source_mac),
           INTO(struct forward_options, src_mac)),
    OPTION("dst_mac", "Replaces the destination address.", MAC_ADDRESS(read_mac),
           INTO(struct forward_options, dst_mac)),
    OPTION("swap_mac", "Swap the addresses, and drop frames sent to a group.", BOOLEAN,
           INTO(struct forward_options, swap_mac)),
    OPTION("schedule", "Send at a time. It has one of rate, delay and period.", MAP(schedule_keys),
           .read = read_schedule,
           .schema = "'type': 'object', 'oneOf': [{'required': ['period']}, {'required': "
                     "['delay']}, {'required': ['rate']}]"),
    {0},
};

static u32 build_forward(struct stage_build *build) {
    struct forward_options options = {.set_src_mac = node_get(build->options, "src_mac") != NULL,
                                      .set_dst_mac = node_get(build->options, "dst_mac") != NULL};
    stage_read_options(build, keys, &options);
    u32 offset = builder_add(build->builder, &options, sizeof options);
    if (build->enforce)
        stage_pipeline(build)->forward = offset;
    return offset;
}

const struct stage_type forward_type = {.name = "forward",
                                        .help = "Sends the packet, and ends the pipeline.",
                                        .options = keys,
                                        .decides = true,
                                        .build = build_forward};
