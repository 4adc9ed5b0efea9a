#include "daemon/compile/match.h"
#include "daemon/compile/names.h"
#include "daemon/compile/prefix.h"
#include "daemon/compile/range_set.h"
#include "daemon/compile/stages/mac.h"
#include "daemon/compile/stages/pages.h"
#include "daemon/compile/stages/rate.h"

static const struct metric reply_metric =
    STAGE_METRIC("replies_total", "Replies that a respond stage chose.", "replies/*", "kind");
static const struct metric silence_metric =
    STAGE_METRIC("unanswered_total", "Packets that a respond stage took without a reply.",
                 "unanswered/*", "cause");

struct addresses {
    struct vector ipv4, ipv6; // of struct range
};

static bool is_one_host(const struct prefix *prefix) {
    const struct range *range = &prefix->range;
    if (range->first_high != range->last_high || range->first_low != range->last_low)
        return false;
    if (prefix->ip_version == 4)
        return range->first_low >> 24 != 0 && range->first_low >> 24 < 224;
    return range->first_high >> 56 != 0xff && (range->first_high || range->first_low);
}

static void take_address(struct reader *reader, const struct node *value, void *context) {
    struct addresses *addresses = context;
    struct prefix prefix;
    struct error error;
    if (prefix_parse(value->text, &prefix, &error) && is_one_host(&prefix))
        vector_append(prefix.ip_version == 4 ? &addresses->ipv4 : &addresses->ipv6, &prefix.range,
                      sizeof prefix.range);
    else
        reader_fail(reader, value->place,
                    "address cannot be %s; allowed: that of one host, as in 192.0.2.1 or "
                    "2001:db8::1",
                    quoted(value->text).text);
}

struct respond_values {
    struct respond_options table;
    struct rate_limit limit; // a speed of 0 stands for none
    u32 ip_version;          // the highest among the addresses
};

static void read_addresses(const struct option_value *value) {
    struct builder *builder = ((struct stage_build *)value->context)->builder;
    struct respond_values *values = value->target;
    struct addresses addresses = {0};
    fprintf(builder->plan, " for %s",
            read_values(value->reader, value->node, value->key, take_address, &addresses));
    values->ip_version = addresses.ipv6.length ? 6 : 4;
    values->table.ipv4_set = range_set_add(builder, &addresses.ipv4, true);
    values->table.ipv6_set = range_set_add(builder, &addresses.ipv6, false);
}

static void check_burst(const struct option_value *value) {
    if (((struct respond_values *)value->target)->limit.speed.per_second == 0)
        reader_fail(value->reader, node_key(value->map, value->key)->place,
                    "burst needs a 'rate' other than none");
}

#define DEFAULT_RATE "10kpps"

static const struct config_option keys[] = {
    OPTION("address", "The addresses to answer for; no prefixes.", ADDRESS, .many = true,
           .required = true, .read = read_addresses),
    OPTION("mac", "The MAC address that it announces.", MAC_ADDRESS(read_source_mac),
           INTO(struct respond_values, table.mac)),
    OPTION("icmp_echo", "Answer ping.", BOOLEAN, INTO(struct respond_values, table.echoes)),
    OPTION("http", "A map of path to file. A page must fit one segment.",
           DICTIONARY_OF(OPTION("/", "The page's file, relative to the spec.", .type = OPTION_PATH,
                                .example = "index.html")),
           .most = MAX_PAGES, .schema = "'pattern': '^/[^?#]*$'", .example = "{'/': 'index.html'}"),
    OPTION("http_port", "The TCP port of the pages.", NUMBER(1, 0xffff),
           INTO(struct respond_values, table.http_port), .fallback = "80", .needs = WORDS("http")),
    OPTION("rate", "A limit on the replies, or none.", RATE_LIMIT, .words = WORDS("none"),
           INTO(struct respond_values, limit.speed), .fallback = DEFAULT_RATE),
    BURST_OPTION(INTO(struct respond_values, limit.burst_ns), .read = check_burst),
    {0},
};

static u32 build_respond(struct stage_build *build) {
    struct builder *builder = build->builder;
    struct respond_values values = {.table.has_mac = node_get(build->options, "mac") != NULL};
    struct respond_options *options = &values.table;
    if (!stage_read_options(build, keys, &values))
        return 0;
    const struct node *rate = node_get(build->options, "rate");
    fprintf(builder->plan, "%s, rate: %s", options->echoes ? ", icmp_echo" : "",
            rate ? rate->text : DEFAULT_RATE);
    for (u32 i = 0; values.limit.speed.per_second > 0 && i < BUDGET_COUNT; i++)
        options->rates[i] = rate_compile(builder, build->options, values.limit);
    if (options->http_port) {
        fprintf(builder->plan, ", http on port %u", options->http_port);
        options->pages = pages_compile(build, node_get(build->options, "http"), values.ip_version);
    }
    options->reply_counters = stage_add_counters(build, &reply_metric, reply_names);
    options->silence_counters = stage_add_counters(build, &silence_metric, silence_names);

    // A dry run sets these too, so that a reload can enforce the stage without new buffers.
    struct port_spec *port = &builder->spec->ports[build->pipeline->from];
    port->is_egress = port->responds = true;
    builder_program(builder)->responds = true;
    return builder_add(builder, options, sizeof *options);
}

const struct stage_type respond_type = {
    .name = "respond",
    .help = "Answers ARP, neighbour solicitations, ping and HTTP for its addresses.",
    .options = keys,
    .build = build_respond};
