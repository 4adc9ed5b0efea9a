#include <string.h>

#include "daemon/compile/match.h"
#include "daemon/compile/names.h"
#include "daemon/compile/prefix.h"
#include "daemon/compile/stages/shared_options.h"

static const struct metric reply_metric =
    STAGE_METRIC("replies_total", "Replies that a respond stage chose.", "replies/*", "kind");
static const struct metric silence_metric =
    STAGE_METRIC("unanswered_total", "Packets that a respond stage took without a reply.",
                 "unanswered/*", "cause");

enum { MAX_PAGES = 256, MAX_PATH_BYTES = 255 };

static const char *content_type_of(const char *file) {
    static const char *const types[][2] = {
        {".html", "text/html; charset=utf-8"},
        {".htm", "text/html; charset=utf-8"},
        {".txt", "text/plain; charset=utf-8"},
        {".css", "text/css"},
        {".js", "text/javascript"},
        {".json", "application/json"},
        {".xml", "application/xml"},
        {".svg", "image/svg+xml"},
        {".png", "image/png"},
        {".gif", "image/gif"},
        {".ico", "image/vnd.microsoft.icon"},
    };
    const char *extension = strrchr(file, '.');
    for (size_t i = 0; extension && i < COUNT_OF(types); i++)
        if (strcasecmp(extension, types[i][0]) == 0)
            return types[i][1];
    return "application/octet-stream";
}

static u32 add_response(struct builder *builder, u32 offset, u32 length) {
    struct response response = {
        .bytes = {.offset = offset, .count = length},
        .sum = sum_bytes(tile_of_width(1), BUILDER_AT(builder, u8, offset), length)};
    return builder_add(builder, &response, sizeof response);
}

static const char *head_of(struct builder *builder, const char *start, size_t body_bytes) {
    return arena_format(builder->reader->arena,
                        "HTTP/1.1 %s\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n", start,
                        body_bytes);
}

static void add_page(struct builder *builder, struct vector *pages, const char *path,
                     const char *head, const void *body, size_t body_bytes) {
    struct vector bytes = {0};
    vector_append(&bytes, head, strlen(head));
    vector_append(&bytes, body, body_bytes);
    struct table whole = builder_add_table(builder, &bytes, 1);
    struct page page = {.path = builder_add_text(builder, path)};
    page.whole = add_response(builder, whole.offset, whole.count);
    page.head = add_response(builder, whole.offset, strlen(head));
    vector_append(pages, &page, sizeof page);
}

static void add_error_pages(struct builder *builder, struct vector *pages) {
    static const char *const errors[ERROR_PAGE_COUNT][2] = {
        [PAGE_BAD_REQUEST] = {"400 Bad Request", "Bad Request\n"},
        [PAGE_NOT_FOUND] = {"404 Not Found", "Not Found\n"},
        [PAGE_BAD_METHOD] = {"405 Method Not Allowed\r\nAllow: GET, HEAD", "Method Not Allowed\n"},
        [PAGE_LONG_TARGET] = {"414 URI Too Long", "URI Too Long\n"},
        [PAGE_TOO_BIG] = {"500 Page Exceeds One Segment", ""}, // fits any segment
    };
    for (u32 i = 0; i < ERROR_PAGE_COUNT; i++) {
        size_t length = strlen(errors[i][1]);
        add_page(builder, pages, "", head_of(builder, errors[i][0], length), errors[i][1], length);
    }
}

// Requests are compared once normalised, so any other path could never be asked for.
static void check_page_path(struct reader *reader, const struct node *key) {
    u8 normal[MAX_PATH_BYTES];
    struct text path = text_of((const u8 *)key->text, strlen(key->text));
    if (key->text[0] != '/' || path.length > MAX_PATH_BYTES || strpbrk(key->text, "?#") ||
        http_normalise_path(path, false, normal).length != path.length)
        REFUSE_VALUE(reader, key, "a page's path",
                     "; allowed: up to %d bytes that start with '/', without a query, "
                     "percent-encoding, dot segments or repeated slashes",
                     MAX_PATH_BYTES);
}

static void add_file_page(struct stage_build *build, const char *path, const struct node *node,
                          u32 ip_version, struct vector *pages) {
    struct builder *builder = build->builder;
    struct reader *reader = builder->reader;
    struct port_spec *port = &builder->spec->ports[build->pipeline->from];
    const char *file = read_path(reader, node, "a page's file");
    struct vector body = {0};
    if (reader_load_file(reader, node->place, file, "a page's file", &body)) {
        const char *start =
            arena_format(reader->arena, "200 OK\r\nContent-Type: %s", content_type_of(file));
        const char *head = head_of(builder, start, body.length);
        size_t around = ip_header_bytes(ip_version) + TCP_BYTES + strlen(head);
        u32 mtu = port->mtu ? min_u32(port->mtu, PAGE_MTU) : PAGE_MTU;
        if (around + body.length > mtu)
            reader_fail(reader, node->place,
                        "%s has %zu bytes, but a page is one segment, which has room for %zu over "
                        "IPv%u with an MTU of %u",
                        quoted(file).text, body.length, around < mtu ? mtu - around : 0, ip_version,
                        mtu);
        else
            add_page(builder, pages, path, head, body.data, body.length);
        port->page_mtu = max_u32(port->page_mtu, around + body.length);
        fprintf(builder->plan, "\n       %s: %zu bytes from %s", quoted(path).text, body.length,
                file);
    }
    vector_free(&body);
}

// Reads the map of path to file, and builds each response in full. `ip_version` is the highest that
// the stage answers, since its header leaves the least room.
static struct table compile_pages(struct stage_build *build, const struct node *map,
                                  u32 ip_version) {
    struct reader *reader = build->builder->reader;
    struct vector pages = {0};
    u32 count = read_map(reader, map, "http");
    if (count > MAX_PAGES)
        reader_fail(reader, map->place, "http has at most %d pages, but this one has %u", MAX_PAGES,
                    count);
    add_error_pages(build->builder, &pages);
    for (u32 i = 0; i < count && !reader->failed; i++) {
        check_page_path(reader, map->keys[i]);
        add_file_page(build, map->keys[i]->text, map->items[i], ip_version, &pages);
    }
    return builder_add_table(build->builder, &pages, sizeof(struct page));
}

struct respond_values {
    struct respond_options table;
    struct rate_limit limit;  // a speed of 0 stands for none
    struct vector ipv4, ipv6; // the addresses, as struct range
    u32 ip_version;           // the highest among them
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
    struct respond_values *values = context;
    struct prefix prefix;
    struct error error;
    if (prefix_parse(value->text, &prefix, &error) && is_one_host(&prefix))
        vector_append(prefix.ip_version == 4 ? &values->ipv4 : &values->ipv6, &prefix.range,
                      sizeof prefix.range);
    else
        REFUSE_VALUE(reader, value, "address",
                     "; allowed: that of one host, as in 192.0.2.1 or 2001:db8::1");
}

static void read_addresses(const struct option_value *value) {
    struct builder *builder = ((struct stage_build *)value->context)->builder;
    struct respond_values *values = value->target;
    fprintf(builder->plan, " for %s",
            read_values(value->reader, value->node, value->key, take_address, values));
    values->ip_version = values->ipv6.length ? 6 : 4;
    values->table.ipv4_set = range_set_add(builder, &values->ipv4, true);
    values->table.ipv6_set = range_set_add(builder, &values->ipv6, false);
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
        options->pages = compile_pages(build, node_get(build->options, "http"), values.ip_version);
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
