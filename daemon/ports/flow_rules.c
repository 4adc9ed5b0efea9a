#include "daemon/ports/flow_rules.h"

#include <string.h>

#include "daemon/compile/match.h"

// The most rules for one pipeline and IP version. Beyond it, the key with the most values is
// matched by the engine alone.
enum { MAX_COMBINATIONS = 128 };

struct derivation {
    const struct program *program;
    const struct condition *conditions[MATCH_KEY_COUNT]; // NULL where the match has none
    u32 left_to_engine;                                  // a bit for each match key
    bool has_inner;
    struct vector *rules;
};

// The alternatives for one field. There are none if nothing can match.
struct choices {
    u32 count;
    struct gw_rule_field fields[MAX_COMBINATIONS + 1];
};

static const struct choices wildcard = {.count = 1};

static const struct {
    enum match_key match;
    enum gw_rule_key flow;
} combined[] = {{MATCH_PROTOCOL, GW_RULE_PROTOCOL},
                {MATCH_SRC, GW_RULE_SRC},
                {MATCH_DST, GW_RULE_DST},
                {MATCH_SRC_PORT, GW_RULE_SRC_PORT},
                {MATCH_DST_PORT, GW_RULE_DST_PORT}};

bool flow_rules_add(struct vector *rules, const struct gw_rule *rule) {
    const struct gw_rule *known = rules->data;
    for (size_t i = 0; i < VECTOR_COUNT(rules, struct gw_rule); i++)
        if (memcmp(&known[i], rule, sizeof *rule) == 0)
            return false;
    vector_append(rules, rule, sizeof *rule);
    return true;
}

static bool allows(const struct derivation *self, enum match_key key, u32 value) {
    const struct condition *condition = self->conditions[key];
    return !condition || range_set_contains(self->program, condition->set, 0, value);
}

static void choose(struct choices *choices, u128 value, u128 mask) {
    if (choices->count <= MAX_COMBINATIONS)
        choices->fields[choices->count++] = (struct gw_rule_field){value, mask};
}

// Covers the range with the fewest aligned blocks.
static void choose_range(struct choices *choices, u128 first, u128 last, u128 all) {
    for (;;) {
        u128 low = 0;
        while (low != all && !(first & (low + 1)) && (first | low << 1 | 1) <= last)
            low = low << 1 | 1;
        choose(choices, first, all & ~low);
        if ((first | low) == last)
            return;
        first = (first | low) + 1;
    }
}

static struct choices choose_set(const struct derivation *self, enum match_key key, u32 version) {
    const struct condition *condition = self->conditions[key];
    bool address = key == MATCH_SRC || key == MATCH_DST;
    if (!condition)
        return wildcard;
    struct choices choices = {0};
    u128 all = address ? 0xffffffff : 0xffff;
    const struct range_set *set = PROGRAM_AT(self->program, struct range_set, condition->set);
    if (address && version == 6) {
        all = ~(u128)0;
        set = PROGRAM_AT(self->program, struct range_set, condition->ipv6_set);
    }
    const struct range *ranges = (const struct range *)(set + 1);
    for (u64 i = 0; i < set->count && choices.count <= MAX_COMBINATIONS; i++)
        choose_range(&choices, (u128)ranges[i].first_high << 64 | ranges[i].first_low,
                     (u128)ranges[i].last_high << 64 | ranges[i].last_low, all);
    return choices;
}

static bool has_ports(const struct derivation *self) {
    return self->conditions[MATCH_SRC_PORT] || self->conditions[MATCH_DST_PORT];
}

static struct choices choose_protocols(const struct derivation *self) {
    bool only_tcp = self->conditions[MATCH_TCP_FLAGS];
    bool only_icmp = self->conditions[MATCH_ICMP_TYPE];
    struct choices choices = {0};
    for (u32 protocol = 0; protocol <= 0xff; protocol++) {
        bool possible = protocol == PROTOCOL_TCP ||
                        (!only_tcp && (protocol == PROTOCOL_UDP || !has_ports(self)));
        if (only_icmp)
            possible =
                !has_ports(self) && (protocol == PROTOCOL_ICMP || protocol == PROTOCOL_ICMPV6);
        if (possible && allows(self, MATCH_PROTOCOL, protocol))
            choose(&choices, protocol, 0xff);
    }
    return choices;
}

// Widens fields to wildcards until the combinations fit MAX_COMBINATIONS, and returns their number.
static u64 fit_budget(struct derivation *self, struct choices *choices) {
    for (;;) {
        u64 product = 1;
        size_t largest = 0;
        for (size_t i = 0; i < COUNT_OF(combined); i++) {
            product *= choices[i].count;
            if (choices[i].count >= choices[largest].count)
                largest = i;
        }
        if (product <= MAX_COMBINATIONS)
            return product;
        choices[largest] = wildcard;
        self->left_to_engine |= 1U << combined[largest].match;
    }
}

static void add_ip_rules(struct derivation *self, u32 version) {
    // A NIC's parser may stop at these extension headers, whereas the engine's skips them.
    static const u8 extensions[] = {PROTOCOL_AH, PROTOCOL_HOP_BY_HOP, PROTOCOL_ROUTING,
                                    PROTOCOL_FRAGMENT, PROTOCOL_DESTINATION};
    bool limits_protocol = has_ports(self) || self->conditions[MATCH_PROTOCOL] ||
                           self->conditions[MATCH_TCP_FLAGS] || self->conditions[MATCH_ICMP_TYPE];
    struct choices choices[COUNT_OF(combined)];
    choices[0] = limits_protocol ? choose_protocols(self) : wildcard;
    for (size_t i = 1; i < COUNT_OF(combined); i++)
        choices[i] = choose_set(self, combined[i].match, version);
    bool addresses_possible = choices[1].count && choices[2].count;
    bool only_fragments = !allows(self, MATCH_FRAGMENT, 0);
    bool looks_past_ip = only_fragments || limits_protocol;

    for (u64 n = 0, total = fit_budget(self, choices); n < total; n++) {
        struct gw_rule rule = {.fields[GW_RULE_IP_VERSION] = {version, 0xf}};
        for (size_t i = 0, rest = n; i < COUNT_OF(combined); rest /= choices[i++].count)
            rule.fields[combined[i].flow] = choices[i].fields[rest % choices[i].count];
        if (!only_fragments)
            flow_rules_add(self->rules, &rule);
        // The engine matches the ports of a first fragment, but a NIC does not.
        rule.fields[GW_RULE_SRC_PORT] = rule.fields[GW_RULE_DST_PORT] = (struct gw_rule_field){0};
        rule.fields[GW_RULE_FRAGMENT] = (struct gw_rule_field){.value = 1, .mask = 1};
        if (only_fragments || (has_ports(self) && allows(self, MATCH_FRAGMENT, 1)))
            flow_rules_add(self->rules, &rule);
    }
    for (size_t i = 0; addresses_possible && looks_past_ip && i < COUNT_OF(extensions); i++)
        if (is_extension_header(version, extensions[i]))
            flow_rules_add(self->rules,
                           &(struct gw_rule){.fields[GW_RULE_IP_VERSION] = {version, 0xf},
                                             .fields[GW_RULE_PROTOCOL] = {extensions[i], 0xff}});
}

static void add_ethertype_rule(struct derivation *self, struct gw_rule_field type) {
    flow_rules_add(self->rules, &(struct gw_rule){.fields[GW_RULE_ETHERTYPE] = type});
}

static void add_link_rules(struct derivation *self) {
    struct choices types = choose_set(self, MATCH_ETHERTYPE, 0);
    if (types.count > MAX_COMBINATIONS) {
        self->left_to_engine |= 1U << MATCH_ETHERTYPE;
        types = wildcard;
    }
    for (u32 i = 0; i < types.count; i++)
        add_ethertype_rule(self, types.fields[i]);
}

static struct derivation derive(const struct program *program, u32 match, struct vector *rules) {
    static const u16 carriers_of_ip[] = {TYPE_MPLS, TYPE_MPLS_MULTICAST, TYPE_PPPOE};
    static const u16 tags[] = {TAG_TYPES}; // hardware looks through two VLAN tags at most
    static const struct gw_rule_field lengths[] = {{0, 0xfc00}, {0x400, 0xfe00}}; // SNAP may follow
    struct derivation self = {.program = program, .rules = rules};
    const struct match *head = PROGRAM_AT(program, struct match, match);
    const struct condition *conditions = (const struct condition *)(head + 1);
    bool needs_ip = false;
    self.has_inner = match && head->has_inner;
    for (u64 i = 0; match && i < head->count; i++) {
        u64 key = conditions[i].key;
        self.conditions[key] = &conditions[i];
        needs_ip |= key != MATCH_VLAN && key != MATCH_ETHERTYPE;
    }
    self.left_to_engine = 1U << MATCH_VLAN | 1U << MATCH_TCP_FLAGS | 1U << MATCH_ICMP_TYPE |
                          (u32)allows(&self, MATCH_FRAGMENT, 0) << MATCH_FRAGMENT;

    if (!needs_ip)
        add_link_rules(&self);
    if (needs_ip && allows(&self, MATCH_ETHERTYPE, TYPE_IPV4))
        add_ip_rules(&self, 4);
    if (needs_ip && allows(&self, MATCH_ETHERTYPE, TYPE_IPV6))
        add_ip_rules(&self, 6);
    for (size_t i = 0; needs_ip && i < COUNT_OF(carriers_of_ip); i++)
        if (allows(&self, MATCH_ETHERTYPE, carriers_of_ip[i]))
            add_ethertype_rule(&self, (struct gw_rule_field){carriers_of_ip[i], 0xffff});
    for (size_t i = 0; i < COUNT_OF(tags); i++)
        add_ethertype_rule(&self, (struct gw_rule_field){tags[i], 0xffff});
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        add_ethertype_rule(&self, lengths[i]);
    return self;
}

struct vector flow_rules_of_port(const struct spec *spec, u32 port) {
    const struct program *program = spec->program;
    const struct program_port *from = &program->ports[port];
    struct vector rules = {0};
    if (port_takes_everything(&spec->ports[port])) {
        vector_extend(&rules, sizeof(struct gw_rule));
        return rules;
    }
    for (u32 i = 0; i < from->pipeline_count; i++)
        derive(program, program->pipelines[from->pipelines[i]].match, &rules);
    return rules;
}

static void print_keys(const struct derivation *self, bool engine, FILE *out) {
    u32 printed = 0;
    for (u32 key = 0; key < MATCH_KEY_COUNT; key++)
        if (self->conditions[key] && (self->left_to_engine >> key & 1) == engine)
            fprintf(out, "%s%s", printed++ ? ", " : "", match_options[key].name);
    if (engine && self->has_inner)
        fprintf(out, "%sinner", printed++ ? ", " : "");
    fputs(printed ? "" : "no key", out);
}

void flow_rules_describe(const struct spec *spec, u32 port, FILE *out) {
    const struct program_port *from = &spec->program->ports[port];
    if (port_takes_everything(&spec->ports[port])) {
        fputs("  the NIC steers everything to the engine\n", out);
        return;
    }
    for (u32 i = 0; i < from->pipeline_count; i++) {
        u32 index = from->pipelines[i];
        struct vector rules = {0};
        struct derivation self =
            derive(spec->program, spec->program->pipelines[index].match, &rules);
        fprintf(out, "  for %s, the NIC applies ", spec->pipelines[index].name);
        print_keys(&self, false, out);
        fputs(", and the engine alone ", out);
        print_keys(&self, true, out);
        fputc('\n', out);
        vector_free(&rules);
    }
    if (from->pipeline_count)
        fputs("  the engine also gets what the NIC cannot parse; what it gets never reaches the "
              "host\n",
              out);
}

bool flow_rules_are_same(const struct spec *a, const struct spec *b, u32 port) {
    struct vector all = flow_rules_of_port(a, port);
    struct vector others = flow_rules_of_port(b, port);
    for (size_t i = 0; all.length == others.length && i < VECTOR_COUNT(&others, struct gw_rule);
         i++)
        flow_rules_add(&all, (const struct gw_rule *)others.data + i);
    bool same = all.length == others.length;
    vector_free(&all);
    vector_free(&others);
    return same;
}
