#include "daemon/compile/match.h"

#include <string.h>
#include <strings.h>

#include "daemon/compile/address_lines.h"
#include "daemon/compile/icmp_types.h"
#include "daemon/compile/names.h"
#include "daemon/compile/range_set.h"
#include "daemon/config/values.h"
#include "kernels/util/text.h"

const char *const match_keys[MATCH_KEY_COUNT + 1] = {
    [MATCH_PROTOCOL] = "protocol",
    [MATCH_SRC] = "src",
    [MATCH_DST] = "dst",
    [MATCH_SRC_PORT] = "src_port",
    [MATCH_DST_PORT] = "dst_port",
    [MATCH_VLAN] = "vlan",
    [MATCH_ETHERTYPE] = "ethertype",
    [MATCH_TCP_FLAGS] = "tcp_flags",
    [MATCH_FRAGMENT] = "fragment",
    [MATCH_ICMP_TYPE] = "icmp_type",
};

struct ranges {
    const char *key;
    struct vector narrow, ipv6; // of struct range
};

static void add_range(struct ranges *ranges, u64 first, u64 last) {
    struct range range = {.first_low = first, .last_low = last};
    vector_append(&ranges->narrow, &range, sizeof range);
}

// Reads "N" or "N-M", and returns whether it is within bounds.
static bool take_numbers(struct ranges *ranges, const char *text, u64 least, u64 most) {
    char first_text[24];
    char last_text[24];
    int end = 0;
    if (sscanf(text, "%23[^- ] - %23s%n", first_text, last_text, &end) != 2 || text[end])
        end = 0;
    u64 first;
    u64 last;
    if (!parse_number(end ? first_text : text, &first) ||
        !parse_number(end ? last_text : text, &last) || first < least || last < first ||
        last > most)
        return false;
    add_range(ranges, first, last);
    return true;
}

static void fail_value(struct reader *reader, const struct node *value, const struct ranges *ranges,
                       const char *const *names, const char *numbers) {
    reader_fail(reader, value->place,
                "%s cannot be %s; %sallowed: %s%sa number or a rising range within %s, without "
                "leading zeros",
                ranges->key, quoted(value->text).text, suggestion(value->text, names).text,
                alternatives(names).text, names[0] ? ", or " : "", numbers);
}

static void take_protocol(struct reader *reader, const struct node *value, void *ranges) {
    const char *names[32] = {0};
    size_t count = 0;
    for (u32 protocol = 0; protocol <= 0xff; protocol++) {
        const char *name = protocol_name(protocol);
        if (!name)
            continue;
        names[count++] = name;
        if (strcasecmp(name, value->text) == 0) {
            add_range(ranges, protocol, protocol);
            return;
        }
    }
    if (!take_numbers(ranges, value->text, 0, 0xff))
        fail_value(reader, value, ranges, names, "0-255");
}

static void take_address(struct reader *reader, const struct node *value, void *context) {
    struct ranges *ranges = context;
    struct prefix prefix;
    if (address_value_read(reader, value, &prefix))
        vector_append(prefix.ip_version == 4 ? &ranges->narrow : &ranges->ipv6, &prefix.range,
                      sizeof prefix.range);
}

static void take_port(struct reader *reader, const struct node *value, void *ranges) {
    if (!take_numbers(ranges, value->text, 0, 0xffff))
        fail_value(reader, value, ranges, (const char *const[]){NULL}, "0-65535");
}

static void take_vlan(struct reader *reader, const struct node *value, void *ranges) {
    if (strcasecmp(value->text, "none") == 0)
        add_range(ranges, VLAN_NONE, VLAN_NONE);
    else if (!take_numbers(ranges, value->text, 0, VLAN_NONE - 1))
        fail_value(reader, value, ranges, WORDS("none"), "0-4095");
}

static void take_ethertype(struct reader *reader, const struct node *value, void *ranges) {
    const char *const *names =
        WORDS("ipv4", "ipv6", "arp", "mpls", "pppoe", "lldp", "ptp", "ecpri");
    static const u32 types[] = {TYPE_IPV4,  TYPE_IPV6, 0x0806, TYPE_MPLS,
                                TYPE_PPPOE, 0x88cc,    0x88f7, 0xaefe};
    int index = word_index(value->text, names);
    u64 number;
    u32 type = parse_number(value->text, &number) && number <= 0xffff ? number : 0;
    if (index >= 0)
        add_range(ranges, types[index], types[index]);
    else if (type == TYPE_VLAN || type == TYPE_QINQ || type == TYPE_QINQ_9100)
        reader_fail(reader, value->place,
                    "ethertype is the type after the tags, so %s never matches; use 'vlan'",
                    quoted(value->text).text);
    else if (!take_numbers(ranges, value->text, TYPE_LOWEST, 0xffff))
        fail_value(reader, value, ranges, names, "0x0600-0xffff");
    else if (fixed_tag_length(type))
        reader_warn(reader, value->place,
                    "ethertype is the type after the tags, and %s is a tag, so it never matches",
                    quoted(value->text).text);
}

static void take_fragment(struct reader *reader, const struct node *value, void *ranges) {
    int fragment = parse_bool(value->text);
    if (fragment >= 0)
        add_range(ranges, (u64)fragment, (u64)fragment);
    else
        reader_fail(reader, value->place, "fragment cannot be %s; allowed: true or false",
                    quoted(value->text).text);
}

// A name stands for a different number in each IP version, and a number is the same in both.
static void take_icmp_type(struct reader *reader, const struct node *value, void *context) {
    struct ranges *ranges = context;
    const struct icmp_type *type = icmp_type_named(value->text);
    if (type) {
        struct range ipv6 = {.first_low = type->ipv6, .last_low = type->ipv6};
        if (type->ipv4 != NO_ICMP_TYPE)
            add_range(ranges, type->ipv4, type->ipv4);
        if (type->ipv6 != NO_ICMP_TYPE)
            vector_append(&ranges->ipv6, &ipv6, sizeof ipv6);
    } else if (take_numbers(ranges, value->text, 0, 0xff)) {
        const struct range *end =
            (struct range *)ranges->narrow.data + VECTOR_COUNT(&ranges->narrow, struct range);
        vector_append(&ranges->ipv6, end - 1, sizeof *end);
    } else {
        fail_value(reader, value, ranges, icmp_type_names, "0-255");
    }
}

// Adds every value of the flags byte that agrees with the map.
static void read_flag_map(struct builder *builder, const struct node *map, struct ranges *ranges,
                          const char **words) {
    struct reader *reader = builder->reader;
    const char *const *flags = WORDS("fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr");
    u32 tested = 0;
    u32 wanted = 0;
    read_keys(reader, map, "tcp_flags", flags, NULL);
    for (u32 bit = 0; flags[bit]; bit++) {
        if (!node_get(map, flags[bit]))
            continue;
        bool set = read_bool(reader, map, flags[bit], false);
        *words = arena_format(reader->arena, "%s%s%c%s", *words, **words && !tested ? " or " : "",
                              set ? '+' : '-', flags[bit]);
        tested |= 1U << bit;
        wanted |= (u32)set << bit;
    }
    if (!tested)
        reader_fail(reader, map->place, "tcp_flags needs a flag, as in {syn: true, ack: false}");
    for (u32 value = 0; value <= 0xff; value++)
        if ((value & tested) == wanted)
            add_range(ranges, value, value);
}

static const char *read_tcp_flags(struct builder *builder, const struct node *node,
                                  struct ranges *ranges) {
    const char *words = "";
    if (node->kind != NODE_LIST)
        read_flag_map(builder, node, ranges, &words);
    else if (node->count == 0)
        reader_warn(builder->reader, node->place,
                    "tcp_flags is an empty list, which matches nothing");
    for (u32 i = 0; node->kind == NODE_LIST && i < node->count; i++)
        read_flag_map(builder, node->items[i], ranges, &words);
    return words;
}

void describe_condition(struct builder *builder, const char **words, const char *key,
                        const char *value) {
    *words = arena_format(builder->reader->arena, "%s%s%s %s", *words, **words ? " and " : "", key,
                          value);
}

static bool has_value(const struct ranges *ranges, u64 value) {
    const struct range *all = ranges->narrow.data;
    for (size_t i = 0; i < VECTOR_COUNT(&ranges->narrow, struct range); i++)
        if (all[i].first_low <= value && value <= all[i].last_low)
            return true;
    return false;
}

// As bits, the keys that no packet has together with any of these values.
static u32 keys_ruled_out(u32 key, const struct ranges *ranges) {
    enum { PORTS = 1 << MATCH_SRC_PORT | 1 << MATCH_DST_PORT, FLAGS = 1 << MATCH_TCP_FLAGS };
    enum { IP = 1 << MATCH_PROTOCOL | 1 << MATCH_SRC | 1 << MATCH_DST | 1 << MATCH_FRAGMENT };
    enum { ICMP = 1 << MATCH_ICMP_TYPE };
    if (key == MATCH_ICMP_TYPE)
        return PORTS | FLAGS;
    if (key == MATCH_PROTOCOL && !has_value(ranges, PROTOCOL_AH)) {
        bool tcp = has_value(ranges, PROTOCOL_TCP);
        bool udp = has_value(ranges, PROTOCOL_UDP);
        bool icmp = has_value(ranges, PROTOCOL_ICMP) || has_value(ranges, PROTOCOL_ICMPV6);
        return (tcp ? 0 : FLAGS) | (tcp || udp ? 0 : PORTS) | (icmp ? 0 : ICMP);
    }
    if (key != MATCH_ETHERTYPE)
        return 0;
    static const u32 carriers[] = {TYPE_IPV4,  TYPE_IPV6, TYPE_MPLS,     TYPE_MPLS_MULTICAST,
                                   TYPE_PPPOE, TYPE_NSH,  TYPE_JUMBO_LLC};
    for (size_t i = 0; i < COUNT_OF(carriers); i++)
        if (has_value(ranges, carriers[i]))
            return 0;
    return IP | PORTS | FLAGS | ICMP;
}

static void warn_of_contradictions(struct reader *reader, const struct node *map, u32 key,
                                   const struct ranges *ranges) {
    u32 ruled_out = ranges->narrow.length || ranges->ipv6.length ? keys_ruled_out(key, ranges) : 0;
    for (u32 other = 0; other < MATCH_KEY_COUNT; other++)
        if (ruled_out >> other & 1 && node_get(map, match_keys[other]))
            reader_warn(reader, node_key(map, match_keys[other])->place,
                        "%s is not read from packets of this %s, so together they match nothing",
                        match_keys[other], match_keys[key]);
}

u32 match_compile(struct builder *builder, const struct node *map, const char **words) {
    static value_taker *const takers[MATCH_KEY_COUNT] = {
        [MATCH_PROTOCOL] = take_protocol,   [MATCH_SRC] = take_address,
        [MATCH_DST] = take_address,         [MATCH_SRC_PORT] = take_port,
        [MATCH_DST_PORT] = take_port,       [MATCH_VLAN] = take_vlan,
        [MATCH_ETHERTYPE] = take_ethertype, [MATCH_FRAGMENT] = take_fragment,
        [MATCH_ICMP_TYPE] = take_icmp_type,
    };
    struct condition conditions[MATCH_KEY_COUNT];
    struct match match = {0};
    for (u32 key = 0; key < MATCH_KEY_COUNT; key++) {
        const struct node *node = node_get(map, match_keys[key]);
        if (!node)
            continue;
        struct ranges ranges = {.key = match_keys[key]};
        describe_condition(builder, words, ranges.key,
                           key == MATCH_TCP_FLAGS ? read_tcp_flags(builder, node, &ranges)
                                                  : read_values(builder->reader, node, ranges.key,
                                                                takers[key], &ranges));
        warn_of_contradictions(builder->reader, map, key, &ranges);
        struct condition *condition = &conditions[match.count++];
        condition->key = key;
        condition->set = range_set_add(builder, &ranges.narrow, true);
        condition->ipv6_set = range_set_add(builder, &ranges.ipv6, false);
    }
    if (!match.count)
        return 0;
    u32 offset = builder_add(builder, &match, sizeof match);
    builder_add(builder, conditions, match.count * sizeof *conditions);
    return offset;
}
