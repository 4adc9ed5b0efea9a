#include "daemon/compile/match.h"

#include "daemon/compile/names.h"
#include "daemon/compile/prefix.h"

struct ranges {
    const struct config_option *option;
    struct vector narrow, ipv6; // of struct range
    struct spec *spec;
    u32 sets;
};

static void add_range(struct vector *ranges, u64 first, u64 last) {
    vector_append(ranges, &(struct range){.first_low = first, .last_low = last},
                  sizeof(struct range));
}

// Reads "N" or "N-M", and returns whether it is within bounds.
static bool take_numbers(struct ranges *ranges, const char *text) {
    char first_text[24];
    char last_text[24];
    int end = 0;
    if (sscanf(text, "%23[^- ] - %23s%n", first_text, last_text, &end) != 2 || text[end])
        end = 0;
    u64 first;
    u64 last;
    if (!parse_number(end ? first_text : text, &first) ||
        !parse_number(end ? last_text : text, &last) || first < ranges->option->least ||
        last < first || last > ranges->option->most)
        return false;
    add_range(&ranges->narrow, first, last);
    return true;
}

// Takes one of the key's names, a number or a range.
static void take_value(struct reader *reader, const struct node *value, void *context) {
    struct ranges *ranges = context;
    const struct config_option *option = ranges->option;
    const char *const *names = option->words ? option->words : WORDS(NULL);
    int index = option->numbers ? word_index(value->text, names) : -1;
    if (index >= 0)
        add_range(&ranges->narrow, option->numbers[index], option->numbers[index]);
    else if (!take_numbers(ranges, value->text))
        REFUSE_VALUE(reader, value, option->name,
                     "; %sallowed: %s%sa number or a rising range within %s, without leading zeros",
                     suggestion(value->text, names).text, alternatives(names).text,
                     names[0] ? ", or " : "",
                     arena_format(reader->arena, option->least ? "0x%04llx-0x%04llx" : "%llu-%llu",
                                  option->least, option->most));
}

static void take_address(struct reader *reader, const struct node *value, void *context) {
    struct ranges *ranges = context;
    struct prefix prefix;
    if (prefix_read(reader, value, &prefix))
        vector_append(prefix.ip_version == 4 ? &ranges->narrow : &ranges->ipv6, &prefix.range,
                      sizeof prefix.range);
}

static void take_set(struct reader *reader, const struct node *reference, void *context) {
    struct ranges *ranges = context;
    ranges->sets |= read_set_reference(reader, ranges->spec, reference, SET_OF_ADDRESSES);
}

static void take_ethertype(struct reader *reader, const struct node *value, void *ranges) {
    u64 number;
    u32 type = parse_number(value->text, &number) && number <= 0xffff ? number : 0;
    if (type == TYPE_VLAN || type == TYPE_QINQ || type == TYPE_QINQ_9100)
        reader_fail(reader, value->place,
                    "ethertype is the type after the tags, so %s never matches; use 'vlan'",
                    quoted(value->text).text);
    take_value(reader, value, ranges);
    if (!reader->failed && fixed_tag_length(type))
        reader_warn(reader, value->place,
                    "ethertype is the type after the tags, and %s is a tag, so it never matches",
                    quoted(value->text).text);
}

static void take_fragment(struct reader *reader, const struct node *value, void *ranges) {
    int fragment = parse_bool(value->text);
    if (fragment >= 0)
        add_range(&((struct ranges *)ranges)->narrow, (u64)fragment, (u64)fragment);
    else
        REFUSE_VALUE(reader, value, "fragment", "; allowed: true or false");
}

// A name stands for a different number in each IP version, and a number is the same in both.
static void take_icmp_type(struct reader *reader, const struct node *value, void *context) {
    struct ranges *ranges = context;
    const struct icmp_type *type = icmp_type_named(value->text);
    if (type) {
        if (type->ipv4 != NO_ICMP_TYPE)
            add_range(&ranges->narrow, type->ipv4, type->ipv4);
        if (type->ipv6 != NO_ICMP_TYPE)
            add_range(&ranges->ipv6, type->ipv6, type->ipv6);
        return;
    }
    size_t before = ranges->narrow.length;
    take_value(reader, value, ranges);
    if (ranges->narrow.length > before)
        vector_append(&ranges->ipv6, (char *)ranges->narrow.data + before, sizeof(struct range));
}

// In the order of their bits.
#define FLAG(key, name) OPTION(key, "Whether " name " is set.", BOOLEAN)
static const struct config_option tcp_flags[] = {
    FLAG("fin", "FIN"), FLAG("syn", "SYN"), FLAG("rst", "RST"),
    FLAG("psh", "PSH"), FLAG("ack", "ACK"), FLAG("urg", "URG"),
    FLAG("ece", "ECE"), FLAG("cwr", "CWR"), {0}};

#define KEY(key, help, taker, ...) OPTION(key, help, .many = true, .take = (taker), __VA_ARGS__)
#define LAYER_OPTIONS                                                                              \
    [MATCH_PROTOCOL] =                                                                             \
        KEY("protocol", "The IP protocol: a name, a number or a range.", take_value,               \
            NUMBER(0, 0xff), .words = protocol_names, .numbers = protocol_numbers),                \
    [MATCH_SRC] = KEY("src", "The source: an IP address, a prefix or a range.", take_address,      \
                      ADDRESS, .takes_sets = true),                                                \
    [MATCH_DST] = KEY("dst", "The destination: an IP address, a prefix or a range.", take_address, \
                      ADDRESS, .takes_sets = true),                                                \
    [MATCH_SRC_PORT] =                                                                             \
        KEY("src_port", "The TCP or UDP source port, or a range such as 8000-8099.", take_value,   \
            NUMBER(0, 0xffff)),                                                                    \
    [MATCH_DST_PORT] =                                                                             \
        KEY("dst_port", "The TCP or UDP destination port, or a range such as 8000-8099.",          \
            take_value, NUMBER(0, 0xffff)),                                                        \
    [MATCH_VLAN] = KEY("vlan", "The outermost VLAN ID, a range, or none.", take_value,             \
                       NUMBER(0, VLAN_NONE - 1), .words = WORDS("none"),                           \
                       .numbers = (const u32[]){VLAN_NONE}),                                       \
    [MATCH_ETHERTYPE] =                                                                            \
        KEY("ethertype", "The type after the VLAN tags: a name, a number or a range.",             \
            take_ethertype, NUMBER(TYPE_LOWEST, 0xffff),                                           \
            .words = WORDS("ipv4", "ipv6", "arp", "mpls", "pppoe", "lldp", "ptp", "ecpri"),        \
            .numbers = (const u32[]){TYPE_IPV4, TYPE_IPV6, 0x0806, TYPE_MPLS, TYPE_PPPOE, 0x88cc,  \
                                     0x88f7, 0xaefe}),                                             \
    [MATCH_TCP_FLAGS] =                                                                            \
        KEY("tcp_flags", "A map such as {syn: true, ack: false}, or a list of them.", NULL,        \
            MAP(tcp_flags), .schema = "'type': 'object', 'minProperties': 1"),                     \
    [MATCH_FRAGMENT] =                                                                             \
        KEY("fragment", "Whether an IP packet is a fragment.", take_fragment, BOOLEAN),            \
    [MATCH_ICMP_TYPE] =                                                                            \
        KEY("icmp_type", "The type of an ICMP or ICMPv6 message: a name, a number or a range.",    \
            take_icmp_type, NUMBER(0, 0xff), .words = icmp_type_names,                             \
            .respellings = WORDS("_", "[-_]", "bour", "bou?r"))

static const struct config_option inner_options[MATCH_KEY_COUNT + 1] = {LAYER_OPTIONS};

const struct config_option match_options[MATCH_KEY_COUNT + 2] = {
    LAYER_OPTIONS,
    [MATCH_KEY_COUNT] =
        OPTION("inner", "The same keys, for the innermost packet of a tunnel.", MAP(inner_options)),
};

// Adds every value of the flags byte that agrees with the map.
static void read_flag_map(struct reader *reader, const struct node *map, struct ranges *ranges,
                          const char **words) {
    u32 tested = 0;
    u32 wanted = 0;
    options_check_keys(reader, map, "tcp_flags", tcp_flags);
    options_read(reader, map, "tcp_flags", tcp_flags, &wanted, NULL); // only checks the values
    for (u32 bit = 0; tcp_flags[bit].name && !reader->failed; bit++) {
        const struct node *flag = node_get(map, tcp_flags[bit].name);
        if (!flag)
            continue;
        bool set = parse_bool(flag->text);
        *words = arena_format(reader->arena, "%s%s%c%s", *words, **words && !tested ? " or " : "",
                              set ? '+' : '-', tcp_flags[bit].name);
        tested |= 1U << bit;
        wanted |= (u32)set << bit;
    }
    if (!tested)
        reader_fail(reader, map->place, "tcp_flags needs a flag, as in {syn: true, ack: false}");
    for (u32 value = 0; value <= 0xff; value++)
        if ((value & tested) == wanted)
            add_range(&ranges->narrow, value, value);
}

static const char *read_tcp_flags(struct reader *reader, const struct node *node,
                                  struct ranges *ranges) {
    const char *words = "";
    if (node->kind != NODE_LIST)
        read_flag_map(reader, node, ranges, &words);
    else if (node->count == 0)
        reader_warn(reader, node->place, "tcp_flags is an empty list, which matches nothing");
    for (u32 i = 0; node->kind == NODE_LIST && i < node->count; i++)
        read_flag_map(reader, node->items[i], ranges, &words);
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

// Returns a bit for each other match key that no packet with one of these values can have.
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
        if (ruled_out >> other & 1 && node_get(map, match_options[other].name))
            reader_warn(reader, node_key(map, match_options[other].name)->place,
                        "%s is not read from packets of this %s, so together they match nothing",
                        match_options[other].name, match_options[key].name);
}

static u32 compile_layer(struct builder *builder, const struct node *map, struct match match,
                         const char **words) {
    struct condition conditions[MATCH_KEY_COUNT];
    for (u32 key = 0; key < MATCH_KEY_COUNT; key++) {
        const struct node *node = node_get(map, match_options[key].name);
        if (!node)
            continue;
        struct ranges ranges = {.option = &match_options[key], .spec = builder->spec};
        struct value_syntax syntax = {.take = ranges.option->take,
                                      .take_set = ranges.option->takes_sets ? take_set : NULL};
        const char *name = ranges.option->name;
        describe_condition(builder, words, name,
                           key == MATCH_TCP_FLAGS
                               ? read_tcp_flags(builder->reader, node, &ranges)
                               : read_values_as(builder->reader, node, name, &syntax, &ranges));
        warn_of_contradictions(builder->reader, map, key, &ranges);
        struct condition *condition = &conditions[match.count++];
        condition->key = key;
        condition->sets = ranges.sets;
        condition->set = range_set_add(builder, &ranges.narrow, true);
        condition->ipv6_set = range_set_add(builder, &ranges.ipv6, false);
    }
    if (!match.count && !match.has_inner)
        return 0;
    u32 offset = builder_add(builder, &match, sizeof match);
    builder_add(builder, conditions, match.count * sizeof *conditions);
    return offset;
}

u32 match_compile(struct builder *builder, const struct node *map, const char **words) {
    const struct node *inner = node_get(map, "inner");
    struct match match = {.has_inner = inner != NULL};
    const char *inner_words = "";
    if (inner)
        options_check_keys(builder->reader, inner, "inner", inner_options);
    if (inner && !builder->reader->failed)
        match.inner = compile_layer(builder, inner, (struct match){0}, &inner_words);
    u32 offset = compile_layer(builder, map, match, words);
    if (inner)
        describe_condition(
            builder, words, "inner",
            arena_format(builder->reader->arena, "(%s)", *inner_words ? inner_words : "anything"));
    return offset;
}
