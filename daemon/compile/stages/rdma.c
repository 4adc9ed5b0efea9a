#include <stdlib.h>
#include <string.h>

#include "daemon/compile/block_rings.h"
#include "daemon/compile/match.h"
#include "daemon/compile/stages/shared_options.h"
#include "gpuwire/rdma/connect.h"

extern const struct stage_type respond_type;

static const struct metric refused_metric =
    STAGE_METRIC("rdma_refused_total", "RoCEv2 packets that an rdma stage did not carry out.",
                 "refused/*", "cause");
static const struct metric bytes_metric = STAGE_METRIC(
    "rdma_written_bytes_total", "Bytes that an rdma stage wrote into blocks.", "written_bytes");
static const struct metric skipped_metric = STAGE_METRIC(
    "rdma_skipped_packets_total",
    "Gaps in UC's sequence numbers, for packets that were lost or refused.", "skipped_packets");

#define MOST_BLOCK_BYTES (1ULL << 36)

struct pair_values {
    struct gw_connection connection;
    u32 psn;
};

static void read_ip_address(const struct option_value *value) {
    struct gw_connection *connection = value->target;
    const char *text = read_text(value->reader, value->node, value->key);
    u32 version = gw_parse_address(text, value->field);
    if (text && (!version || (version == 4 && strchr(text, ':'))))
        REFUSE_VALUE(value->reader, value->node, value->key,
                     "; allowed: that of one host, as in 192.0.2.1 or 2001:db8::1");
    else if (text && connection->ip_version && version != connection->ip_version)
        REFUSE_VALUE(value->reader, value->node, value->key, ", since the stage's address is IPv%u",
                     connection->ip_version);
    connection->ip_version = version;
}

static void claim_number(const struct option_value *value) {
    struct builder *builder = ((struct stage_build *)value->context)->builder;
    u32 slot = *(u32 *)value->field % MAX_RDMA_PAIRS;
    u32 *taken = &builder_program(builder)->rdma_pairs[slot / 32];
    if (*taken >> slot % 32 & 1)
        REFUSE_VALUE(value->reader, value->node, "number",
                     "; another queue pair has it, or differs from it by a multiple of %d",
                     MAX_RDMA_PAIRS);
    *taken |= 1U << slot % 32;
}

static void check_mtu(const struct option_value *value) {
    if (bit_count(*(u32 *)value->field) != 1)
        REFUSE_VALUE(value->reader, value->node, "mtu", "; allowed: 256, 512, 1024, 2048 or 4096");
}

#define PAIR(member) INTO(struct pair_values, member)

static const struct config_option pair_keys[] = {
    OPTION("number", "This end's number, to which the peer sends.", NUMBER(2, GW_ROCE_MOST_24),
           PAIR(connection.number), .required = true, .read = claim_number),
    OPTION("transport", "Reliable or unreliable.", .type = OPTION_CHOICE,
           .words = WORDS("rc", "uc"), PAIR(connection.transport), .required = true),
    OPTION("peer", "The only address that may send to it.", ADDRESS, PAIR(connection.peer),
           .required = true, .read = read_ip_address),
    OPTION("peer_number", "The peer's number, to which RC sends its ACKs.",
           NUMBER(2, GW_ROCE_MOST_24), PAIR(connection.peer_number)),
    OPTION("psn", "The sequence number of the peer's first packet.", NUMBER(0, GW_ROCE_MOST_24),
           PAIR(psn), .fallback = "0"),
    OPTION("mtu", "The payload of a full packet, as at the peer: 256, 512, 1024, 2048 or 4096.",
           NUMBER(GW_ROCE_LEAST_MTU, GW_ROCE_MOST_MTU), PAIR(connection.mtu), .fallback = "1024",
           .read = check_mtu, .schema = "'enum': [256, 512, 1024, 2048, 4096]",
           .pattern = "256|512|1024|2048|4096|0x0*(100|200|400|800|1000)", .example = "1024"),
    {0},
};

struct region_values {
    struct rdma_region table;
    const char *name;
};

static void read_block_bytes(const struct option_value *value) {
    const char *text = read_text(value->reader, value->node, value->key);
    u64 *bytes = value->field;
    if (text && (!(parse_number(text, bytes) || parse_size(text, bytes)) || !*bytes ||
                 *bytes > MOST_BLOCK_BYTES))
        REFUSE_VALUE(value->reader, value->node, "block_bytes",
                     "; allowed: 1 to 64GiB, such as 4096 or 1MiB");
}

#define REGION(member) INTO(struct region_values, table.member)

static const struct config_option region_keys[] = {
    BLOCK_NAME_OPTION(struct region_values, name),
    OPTION("key", "The remote key that a WRITE must bear.", NUMBER(0, 0xffffffff), REGION(key),
           .required = true),
    OPTION("start", "The remote address of the first block.", NUMBER(0, ~0ULL), REGION(start),
           .fallback = "0"),
    OPTION("block_bytes", "The size of a block, in bytes or with a unit.", REGION(block_bytes),
           .required = true, .read = read_block_bytes,
           .schema = "'type': ['string', 'integer'], 'minimum': 1", .example = "1MiB"),
    OPTION("blocks", "How many the ring has.", NUMBER(2, MAX_BLOCKS), REGION(blocks),
           .fallback = "8"),
    {0},
};

static const struct config_option keys[] = {
    OPTION("address",
           "The address to which peers send, and for which it answers ARP or neighbour discovery.",
           ADDRESS, INTO(struct gw_connection, address), .required = true, .read = read_ip_address),
    OPTION("mac", "The MAC address that it announces.", MAC_ADDRESS(NULL)),
    OPTION("queue_pairs", "The connections that it accepts.",
           LIST_OF(OPTION("queue_pair", NULL, MAP(pair_keys))), .least = 1, .most = MAX_RDMA_PAIRS,
           .required = true, .example = "[{'number': 2, 'transport': 'uc', 'peer': '192.0.2.1'}]"),
    OPTION("regions", "Rings of blocks, each at consecutive remote addresses.",
           LIST_OF(OPTION("region", NULL, MAP(region_keys))), .least = 1, .most = MAX_BLOCK_RINGS,
           .required = true, .example = "[{'name': 'frames', 'key': 4660, 'block_bytes': '1MiB'}]"),
    {0},
};

// Returns the list, which has at least one item unless there is an error.
static const struct node *list_of(struct stage_build *build, const char *key) {
    struct reader *reader = build->builder->reader;
    const struct node *list = node_get(build->options, key);
    if (!read_list(reader, list, key))
        reader_fail(reader, list->place, "%s needs at least one item", key);
    return list;
}

static bool read_item(struct stage_build *build, const struct node *node, const char *what,
                      const struct config_option *table, void *target) {
    struct reader *reader = build->builder->reader;
    options_check_keys(reader, node, what, table);
    options_read(reader, node, what, table, target, build);
    return !reader->failed;
}

static int compare_pairs(const void *a, const void *b) {
    return (int)((const struct rdma_pair *)a)->connection.number -
           (int)((const struct rdma_pair *)b)->connection.number;
}

// `common` has the stage's address, and `options` is the offset of the stage's table.
static struct table compile_pairs(struct stage_build *build, const struct gw_connection *common,
                                  u32 options) {
    struct builder *builder = build->builder;
    const struct node *list = list_of(build, "queue_pairs");
    struct vector pairs = {0};
    for (u32 i = 0; i < list->count && !builder->reader->failed; i++) {
        const struct node *node = list->items[i];
        struct pair_values values;
        memset(&values, 0, sizeof values); // the padding too, for the fingerprint
        memcpy(&values.connection, common, sizeof *common);
        if (!read_item(build, node, "a queue pair", pair_keys, &values))
            break;
        bool reliable = values.connection.transport == GW_TRANSPORT_RC;
        if (reliable && !values.connection.peer_number)
            reader_fail(builder->reader, node->place, "a queue pair needs 'peer_number' for rc");
        struct rdma_pair pair = {.connection = values.connection,
                                 .psn = values.psn,
                                 .fingerprint =
                                     max_u32(block_settings_hash(0, &values, sizeof values), 1),
                                 .options = options};
        vector_append(&pairs, &pair, sizeof pair);
        fprintf(builder->plan, "\n       queue pair %u: %s from %s, psn: %u, mtu: %u",
                pair.connection.number, reliable ? "rc" : "uc", node_get(node, "peer")->text,
                pair.psn, pair.connection.mtu);
    }
    if (pairs.length)
        qsort(pairs.data, VECTOR_COUNT(&pairs, struct rdma_pair), sizeof(struct rdma_pair),
              compare_pairs);
    return builder_add_table(builder, &pairs, sizeof(struct rdma_pair));
}

static void check_region(struct reader *reader, const struct node *node,
                         const struct rdma_region *region, const struct vector *earlier) {
    if (region->start + (region->blocks * region->block_bytes - 1) < region->start)
        reader_fail(reader, node->place, "the region's addresses go beyond 64 bits");
    for (size_t i = 0; i < VECTOR_COUNT(earlier, struct rdma_region); i++)
        if (((const struct rdma_region *)earlier->data)[i].key == region->key)
            reader_fail(reader, node_get(node, "key")->place, "two regions have this key");
}

static struct table compile_regions(struct stage_build *build) {
    struct builder *builder = build->builder;
    const struct node *list = list_of(build, "regions");
    struct vector regions = {0};
    for (u32 i = 0; i < list->count && !builder->reader->failed; i++) {
        struct region_values values = {0};
        struct rdma_region *region = &values.table;
        if (!read_item(build, list->items[i], "a region", region_keys, &values))
            break;
        check_region(builder->reader, list->items[i], region, &regions);
        struct block_shape shape = {.data = block_array(GW_UINT, 8, region->block_bytes, 0, 0),
                                    .blocks = region->blocks,
                                    .reserve = region->blocks / 2,
                                    .state_bytes = sizeof(struct rdma_ring_state),
                                    .settings = block_settings_hash(0, "rdma", 4)};
        region->ring = builder_add_block_ring(builder, list->items[i]->place, values.name, shape);
        if (!builder_program(builder)->rdma_ring)
            builder_program(builder)->rdma_ring = region->ring + 1;
        vector_append(&regions, region, sizeof *region);
        fprintf(builder->plan, "\n       region %s: %u blocks of %llu bytes from 0x%llx on",
                values.name, region->blocks, region->block_bytes, region->start);
    }
    return builder_add_table(builder, &regions, sizeof(struct rdma_region));
}

// `respond` reads the same `address` and `mac`. The last counter so far is that of the dry run.
static struct stage compile_resolver(struct stage_build *build) {
    u32 would_counter = VECTOR_COUNT(&build->builder->counters, struct sample) - 1;
    fputs(", with address resolution", build->builder->plan);
    return (struct stage){.kind = STAGE_respond,
                          .options = respond_type.build(build),
                          .would_counter = would_counter,
                          .enforce = build->enforce};
}

static u32 build_rdma(struct stage_build *build) {
    struct builder *builder = build->builder;
    struct gw_connection common;
    memset(&common, 0, sizeof common);
    if (stage_pipeline(build)->flow_stages)
        reader_fail(builder->reader, build->options->place,
                    "rdma must come before http_filter, tls_filter, dns_filter and content_filter");
    if (!stage_read_options(build, keys, &common))
        return 0;
    u32 offset = builder_add(builder, NULL, sizeof(struct rdma_options));
    struct rdma_options options = {.resolver = compile_resolver(build)};
    options.pairs = compile_pairs(build, &common, offset);
    options.regions = compile_regions(build);
    const char *causes[GW_RDMA_RESULT_COUNT + 1];
    for (u32 i = 0; i <= GW_RDMA_RESULT_COUNT; i++)
        causes[i] = gw_rdma_result_name(i);
    options.result_counters =
        stage_add_counters(build, &refused_metric, causes + GW_RDMA_MALFORMED);
    options.bytes_counter = stage_add_counter(build, &bytes_metric, NULL);
    options.skipped_counter = stage_add_counter(build, &skipped_metric, NULL);
    *BUILDER_AT(builder, struct rdma_options, offset) = options;
    return offset;
}

const struct stage_type rdma_type = {.name = "rdma",
                                     .help = "Takes RoCEv2 WRITEs into rings of blocks.",
                                     .options = keys,
                                     .build = build_rdma};
