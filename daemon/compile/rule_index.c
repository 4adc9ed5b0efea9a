#include "daemon/compile/rule_index.h"

#include "daemon/compile/key_index.h"
#include "kernels/rules/conditions.h"

// A longer list is searched by itself, so that its table is not held twice.
enum { MOST_VALUES = 4096, MOST_RULES_IN_TURN = 2 };

// One way to file a rule: under all the values of one of its conditions.
struct filing {
    struct vector keys; // of u32
    u32 cost;           // that of its dearest key
    struct rule_index uses;
};

struct indexer {
    const struct program *program;
    struct key_index_build keys;
    struct filing best;
};

static void add_key(struct filing *filing, u32 key, u32 cost) {
    vector_append(&filing->keys, &key, sizeof key);
    filing->cost = max_u32(filing->cost, cost);
}

static void consider(struct indexer *self, struct filing filing) {
    bool better = filing.cost < self->best.cost;
    vector_free(better ? &self->best.keys : &filing.keys);
    if (better)
        self->best = filing;
}

static void consider_hosts(struct indexer *self, struct table set) {
    if (!set.offset || set.count & NAME_SET_HAS_SETS || set.count > MOST_VALUES)
        return;
    struct filing filing = {.uses = {.fields = 1U << FIELD_HOST}};
    const struct name_slot *slots = PROGRAM_AT(self->program, struct name_slot, set.offset);
    for (u32 i = 0; i < set.count; i++)
        if (slots[i].name)
            add_key(&filing, slots[i].hash, key_index_load(&self->keys, slots[i].hash));
    consider(self, filing);
}

// `name` is only for a header.
static void consider_patterns(struct indexer *self, struct table list, enum rule_field field,
                              struct text name) {
    if (!list.offset || list.count > MOST_VALUES)
        return;
    struct filing filing = {.uses = {.fields = 1U << field}};
    struct rule_index *uses = &filing.uses;
    uses->header_name_lengths = field == FIELD_HEADER ? 1U << name.length % 32 : 0;
    const struct table *patterns = PROGRAM_AT(self->program, struct table, list.offset);
    for (u32 i = 0; i < list.count; i++) {
        struct key_choice choice = key_of_pattern(&self->keys, key_of_text(field, name),
                                                  program_text(self->program, patterns[i]));
        add_key(&filing, choice.key, choice.cost);
        text_shapes_add(field == FIELD_PATH     ? &uses->path
                        : field == FIELD_METHOD ? &uses->method
                                                : &uses->header,
                        choice.shape);
    }
    consider(self, filing);
}

static void consider_conditions(struct indexer *self, const struct conditions *conditions) {
    const struct header_condition *headers =
        PROGRAM_AT(self->program, struct header_condition, conditions->headers.offset);
    consider_hosts(self, conditions->hosts);
    consider_patterns(self, conditions->paths, FIELD_PATH, TEXT(""));
    for (u32 i = 0; i < conditions->headers.count; i++)
        consider_patterns(self, headers[i].patterns, FIELD_HEADER,
                          program_text(self->program, headers[i].name));
    consider_patterns(self, conditions->methods, FIELD_METHOD, TEXT(""));
}

// Files each range under the leading digits that its two ends have in common.
static void add_ranges(const struct indexer *self, struct filing *filing, u32 offset,
                       enum rule_field field, u32 bits) {
    const struct range_set *set = PROGRAM_AT(self->program, struct range_set, offset);
    const struct range *ranges = (const struct range *)(set + 1);
    if (set->count > MOST_VALUES)
        filing->cost = ~0U;
    for (u64 i = 0; i < set->count && filing->cost != ~0U; i++) {
        struct range range = ranges[i];
        if (bits < 64)
            range = (struct range){.first_high = range.first_low << (64 - bits),
                                   .last_high = range.last_low << (64 - bits)};
        u64 high = range.first_high ^ range.last_high;
        u64 low = range.first_low ^ range.last_low;
        u32 digits = (high  ? (u32)__builtin_clzll(high)
                      : low ? 64U + __builtin_clzll(low)
                            : bits) /
                     4;
        u32 key =
            digits ? key_of_digits(field, range.first_high, range.first_low, digits) : KEY_ALWAYS;
        add_key(filing, key, key_index_load(&self->keys, key) + !digits);
        filing->uses.fields |= digits ? 1U << field : 0;
        filing->uses.digits[field] |= digits ? 1U << (digits - 1) : 0;
    }
}

static void consider_match(struct indexer *self, const struct match *match) {
    const struct condition *conditions = (const struct condition *)(match + 1);
    for (u64 i = 0; i < match->count; i++) {
        struct condition own = conditions[i];
        struct filing filing = {0};
        if (own.sets) // whose entries are not known yet
            continue;
        if (own.key == MATCH_SRC || own.key == MATCH_DST) {
            add_ranges(self, &filing, own.set, own.key == MATCH_SRC ? FIELD_SRC : FIELD_DST, 32);
            add_ranges(self, &filing, own.ipv6_set,
                       own.key == MATCH_SRC ? FIELD_SRC_IPV6 : FIELD_DST_IPV6, 128);
            consider(self, filing);
        } else if (own.key == MATCH_SRC_PORT || own.key == MATCH_DST_PORT) {
            add_ranges(self, &filing, own.set,
                       own.key == MATCH_SRC_PORT ? FIELD_SRC_PORT : FIELD_DST_PORT, 16);
            consider(self, filing);
        }
    }
}

static void add_uses(struct rule_index *index, const struct rule_index *uses) {
    index->fields |= uses->fields;
    index->header_name_lengths |= uses->header_name_lengths;
    for (u32 i = 0; i < NUMBER_FIELD_COUNT; i++)
        index->digits[i] |= uses->digits[i];
    text_shapes_add(&index->method, uses->method);
    text_shapes_add(&index->path, uses->path);
    text_shapes_add(&index->header, uses->header);
}

u32 rule_index_add(struct builder *builder, struct table rules, bool on_messages) {
    if (rules.count <= MOST_RULES_IN_TURN || builder->reader->failed)
        return 0;
    struct indexer self = {.program = builder_program(builder)};
    struct rule_index index = {0};
    for (u32 i = 0; i < rules.count; i++) {
        const struct rule *rule = PROGRAM_AT(self.program, struct rule, rules.offset) + i;
        self.best = (struct filing){0};
        add_key(&self.best, KEY_ALWAYS, ~0U);
        if (on_messages)
            consider_conditions(&self,
                                PROGRAM_AT(self.program, struct conditions, rule->conditions));
        if (rule->match)
            consider_match(&self, PROGRAM_AT(self.program, struct match, rule->match));
        add_key(&self.best, key_of_number(FIELD_ID, rule->id), 0);
        for (size_t k = 0; k < VECTOR_COUNT(&self.best.keys, u32); k++)
            key_index_add(&self.keys, ((u32 *)self.best.keys.data)[k], i);
        add_uses(&index, &self.best.uses);
        vector_free(&self.best.keys);
    }
    index.slots = key_index_finish(builder, &self.keys);
    return builder_add(builder, &index, sizeof index);
}
