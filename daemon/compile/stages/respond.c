#include <stdlib.h>
#include <string.h>

#include "daemon/compile/names.h"
#include "daemon/compile/prefix.h"
#include "daemon/compile/stages/pages.h"
#include "daemon/compile/stages/rate.h"
#include "daemon/config/values.h"

static const struct metric reply_metric = {"replies_total",
                                           "Replies that a respond stage chose.",
                                           "pipelines/*/stages/*/replies/*",
                                           {"pipeline", "stage", "kind"}};
static const struct metric silence_metric = {"unanswered_total",
                                             "Packets that a respond stage took without a reply.",
                                             "pipelines/*/stages/*/unanswered/*",
                                             {"pipeline", "stage", "cause"}};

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

static int compare_addresses(const void *left, const void *right) {
    const struct range *a = left;
    const struct range *b = right;
    return wide_at_most(b->first_high, b->first_low, a->first_high, a->first_low) -
           wide_at_most(a->first_high, a->first_low, b->first_high, b->first_low);
}

static u32 add_address_set(struct builder *builder, struct vector *ranges) {
    struct range_set set = {VECTOR_COUNT(ranges, struct range)};
    u32 offset = builder_add(builder, &set, sizeof set);
    if (set.count)
        qsort(ranges->data, set.count, sizeof(struct range), compare_addresses);
    builder_add_table(builder, ranges, sizeof(struct range));
    return offset;
}

// Returns the highest IP version among them.
static u32 read_addresses(struct stage_build *build, struct respond_options *options) {
    struct builder *builder = build->builder;
    const struct node *node = read_required(builder->reader, build->options, "address", "respond");
    struct addresses addresses = {0};
    if (node)
        fprintf(builder->plan, " for %s",
                read_values(builder->reader, node, "address", take_address, &addresses));
    u32 ip_version = addresses.ipv6.length ? 6 : 4;
    options->ipv4_set = add_address_set(builder, &addresses.ipv4);
    options->ipv6_set = add_address_set(builder, &addresses.ipv6);
    return ip_version;
}

static void read_rates(struct stage_build *build, struct respond_options *options) {
    struct builder *builder = build->builder;
    const char *text = read_text(builder->reader, node_get(build->options, "rate"), "rate");
    const struct node *burst = node_key(build->options, "burst");
    fprintf(builder->plan, ", rate: %s", text ? text : "10kpps");
    if (text && strcasecmp(text, "none") == 0) {
        if (burst)
            reader_fail(builder->reader, burst->place, "burst needs a 'rate' other than none");
        return;
    }
    struct speed speed =
        rate_read_speed(builder->reader, build->options, "rate", (struct speed){10000, false});
    for (u32 i = 0; i < BUDGET_COUNT; i++)
        options->rates[i] = rate_compile(builder, build->options, speed);
}

static u32 add_counters(struct stage_build *build, const struct metric *metric,
                        const char *const *labels) {
    u32 first = stage_add_counter(build, metric, *labels);
    while (*++labels)
        stage_add_counter(build, metric, *labels);
    return first;
}

static u32 build_respond(struct stage_build *build) {
    struct builder *builder = build->builder;
    struct reader *reader = builder->reader;
    struct respond_options options = {0};
    u32 ip_version = read_addresses(build, &options);
    options.has_mac = stage_read_source_mac(build, "mac", options.mac);
    options.echoes = read_bool(reader, build->options, "icmp_echo", false);
    fputs(options.echoes ? ", icmp_echo" : "", builder->plan);
    read_rates(build, &options);

    const struct node *http = node_get(build->options, "http");
    if (http) {
        options.http_port = read_number(reader, build->options, "http_port", 1, 0xffff, 80);
        fprintf(builder->plan, ", http on port %u", options.http_port);
        options.pages = pages_compile(build, http, ip_version);
    } else if (node_get(build->options, "http_port")) {
        reader_fail(reader, node_key(build->options, "http_port")->place,
                    "http_port needs 'http' beside it");
    }
    options.reply_counters = add_counters(build, &reply_metric, reply_names);
    options.silence_counters = add_counters(build, &silence_metric, silence_names);

    // Even for a dry run, so that enforcing it needs nothing new of the port.
    struct port_spec *port = &builder->spec->ports[build->pipeline->from];
    port->is_egress = port->responds = true;
    builder_program(builder)->responds = true;
    return builder_add(builder, &options, sizeof options);
}

const struct stage_type respond_type = {
    "respond", WORDS("address", "mac", "icmp_echo", "http", "http_port", "rate", "burst"), false,
    build_respond};
