#include <string.h>

#include "daemon/compile/stages/schedule.h"

static bool parse_mac(const char *text, u8 *mac) {
    if (strlen(text) != 3 * MAC_BYTES - 1)
        return false;
    for (u32 i = 0; i < MAC_BYTES; i++, text += 3) {
        u32 high = byte_hex_value(text[0]);
        u32 low = byte_hex_value(text[1]);
        if (high > 15 || low > 15 || (text[2] && text[2] != ':' && text[2] != '-'))
            return false;
        mac[i] = high << 4 | low;
    }
    return true;
}

static bool read_mac(struct stage_build *build, const char *key, u8 *mac) {
    struct reader *reader = build->builder->reader;
    const struct node *node = node_get(build->options, key);
    const char *text = read_text(reader, node, key);
    if (!text)
        return false;
    fprintf(build->builder->plan, ", %s: %s", key, text);
    return parse_mac(text, mac) ||
           reader_fail(reader, node->place,
                       "%s cannot be %s; allowed: six bytes, as in 02:00:00:00:00:01", key,
                       quoted(text).text);
}

bool stage_read_source_mac(struct stage_build *build, const char *key, u8 *mac) {
    const struct node *node = node_get(build->options, key);
    return read_mac(build, key, mac) &&
           (!(mac[0] & 1) ||
            reader_fail(build->builder->reader, node->place,
                        "%s cannot be %s, which is a group address", key, quoted(node->text).text));
}

static u32 build_forward(struct stage_build *build) {
    struct builder *builder = build->builder;
    struct reader *reader = builder->reader;
    struct forward_options options = {0};
    options.port = read_port(reader, builder->spec,
                             read_required(reader, build->options, "to", "forward"), "to");
    struct port_spec *port = &builder->spec->ports[options.port];
    const struct port_spec *source = &builder->spec->ports[build->pipeline->from];
    bool copies = source->driver != port->driver && !(source->in_pool && port->in_pool);
    port->is_egress = port->forwarded_to = true;
    port->copies_from |= (u32)copies << build->pipeline->from;
    options.swap_mac = read_bool(reader, build->options, "swap_mac", false);
    fprintf(builder->plan, " to %s%s%s", port->name,
            copies ? " (a copy: the two drivers cannot share buffers)" : "",
            options.swap_mac ? ", swap_mac" : "");
    options.set_src_mac = stage_read_source_mac(build, "src_mac", options.src_mac);
    options.set_dst_mac = read_mac(build, "dst_mac", options.dst_mac);
    schedule_compile(build, options.port);
    u32 offset = builder_add(builder, &options, sizeof options);
    if (build->enforce)
        stage_pipeline(build)->forward = offset;
    return offset;
}

const struct stage_type forward_type = {
    "forward", WORDS("to", "src_mac", "dst_mac", "swap_mac", "schedule"), true, build_forward};
