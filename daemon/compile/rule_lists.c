#include "daemon/compile/rule_lists.h"

#include "kernels/abi/events.h"

static const struct listed_key {
    const char *name;
    enum list_field field;
    enum list_syntax syntax;
} keys[] = {
    {"contains", LISTED_CONTENT, LIST_LITERALS},
    {"host", LISTED_HOST, LIST_HOSTS},
    {"sni", LISTED_HOST, LIST_HOSTS},
    {"query", LISTED_HOST, LIST_HOSTS},
    {"path", LISTED_PATH, LIST_PATHS},
    {"header", LISTED_HEADER, LIST_PATTERNS},
    {"src", LISTED_SRC, LIST_ADDRESSES},
    {"dst", LISTED_DST, LIST_ADDRESSES},
    {"dst_port", LISTED_DST_PORT, LIST_NUMBERS},
    {"src_port", LISTED_SRC_PORT, LIST_NUMBERS},
    {"method", LISTED_METHOD, LIST_PATTERNS},
    {"type", LISTED_DNS_TYPE, LIST_NUMBERS},
    {"protocol", LISTED_PROTOCOL, LIST_NUMBERS},
    {"vlan", LISTED_VLAN, LIST_NUMBERS},
    {"ethertype", LISTED_ETHERTYPE, LIST_NUMBERS},
};

struct gathering {
    struct builder *builder;
    const struct listed_key *key;
    bool nocase;
    struct rule_list common; // what the key's lists have alike
    const struct rule_list **end;
};

static enum value_kind kind_of(enum list_syntax syntax) {
    if (syntax == LIST_HOSTS)
        return VALUES_HOSTS;
    return syntax == LIST_LITERALS ? VALUES_LITERALS : VALUES_PLAIN;
}

static void gather_value(struct gathering *self, const struct node *value) {
    struct reader *reader = self->builder->reader;
    for (u32 i = 0; value->kind == NODE_LIST && i < value->count; i++)
        gather_value(self, value->items[i]);
    struct kept_list *list = node_get(value, "file")
                                 ? kept_list_find(reader->keeper, value, kind_of(self->key->syntax))
                                 : NULL;
    if (!list)
        return;
    enum list_field field = self->key->field;
    struct rule_list *added = arena_allocate(reader->arena, sizeof *added);
    *added = self->common;
    added->list = list;
    added->index =
        list_index_of(reader, list, self->key->syntax, self->nocase || field == LISTED_METHOD);
    *self->end = added;
    self->end = &added->next;
    builder_program(self->builder)->noted_details |=
        (field == LISTED_HEADER ? DETAIL_HTTP_HEADS : 0) |
        (field == LISTED_CONTENT ? DETAIL_SEARCHED : 0);
}

static void gather_key(struct gathering *self, const struct node *map, bool is_inner) {
    const struct node *value = map ? node_get(map, self->key->name) : NULL;
    self->common = (struct rule_list){.field = self->key->field, .is_inner = is_inner};
    if (value && self->key->field != LISTED_HEADER)
        gather_value(self, value);
    for (u32 i = 0; value && self->key->field == LISTED_HEADER && i < value->count; i++) {
        self->common.header = value->keys[i]->text;
        gather_value(self, value->items[i]);
    }
}

void rule_lists_add_stage(const struct stage_build *build) {
    struct reader *reader = build->builder->reader;
    const struct node *rules = node_get(build->options, "rules");
    if (!reader->keeper || reader->failed || !rules || !build->names->rules)
        return;
    build->names->lists =
        (const struct rule_list **)arena_allocate(reader->arena, rules->count * sizeof(void *));
    for (u32 i = 0; i < rules->count; i++) {
        const struct node *rule = rules->items[i];
        const struct node *nocase = node_get(rule, "nocase");
        struct gathering gathering = {.builder = build->builder,
                                      .nocase = nocase && parse_bool(nocase->text) > 0,
                                      .end = &build->names->lists[i]};
        for (gathering.key = keys; gathering.key < keys + COUNT_OF(keys); gathering.key++) {
            gather_key(&gathering, node_get(rule, "inner"), true);
            gather_key(&gathering, rule, false);
        }
    }
}

void rule_lists_begin(struct builder *builder) {
    struct reader *reader = builder->reader;
    if (!builder->spec->taps.audit_events)
        return;
    reader->keeper = arena_allocate(reader->arena, sizeof *reader->keeper);
    reader->keeper->program = &builder->bytes;
}
