#include "daemon/compile/name_table.h"

#include <arpa/inet.h>
#include <errno.h>
#include <idn2.h>
#include <string.h>

#include "daemon/base/memory_guard.h"
#include "daemon/config/kept_list.h"
#include "kernels/search/name_set.h"
#include "kernels/util/ipv6_text.h"

struct slots {
    struct name_slot *all;
    u32 count;
};

struct group {
    size_t first, end; // among the entries
    struct slots slots;
};

size_t name_table_count(const struct name_table *table) {
    return VECTOR_COUNT(&table->entries, struct name_slot);
}

static struct name_slot *entries_of(const struct name_table *table) {
    return table->entries.data;
}

// Cuts off a port, and returns false if what follows the host is anything else.
static bool cut_port(char *after_host) {
    u64 port;
    bool valid = !*after_host || (*after_host == ':' && parse_number(after_host + 1, &port));
    *after_host = '\0';
    return valid;
}

// Each spell_ function writes a host as it is on the wire, or returns false if the text is no host.
static bool spell_ipv6(char *text, char *host) {
    char *close = text[0] == '[' ? strchr(text, ']') : NULL;
    if (close && !cut_port(close + 1))
        return false;
    if (close)
        *close = '\0';
    struct in6_addr address;
    text += close ? 1 : 0;
    host[IPV6_PLAIN_BYTES] = '\0';
    return inet_pton(AF_INET6, text, &address) == 1 &&
           ipv6_spell_plainly(text_of((u8 *)text, strlen(text)), (u8 *)host);
}

static bool spell_ascii(const char *name, char *host) {
    size_t length = 0;
    for (char previous = '.'; name[length]; previous = name[length++]) {
        char c = name[length];
        if (!byte_is_letter(c) && !byte_is_digit(c) && c != '-' && c != '_' &&
            (c != '.' || previous == '.'))
            return false;
    }
    if (!length || length > MAX_HOST_BYTES || name[length - 1] == '.')
        return false;
    memcpy(host, name, length + 1);
    return true;
}

static bool spell_international(const char *name, char *host) {
    enum { MAX_BYTES = 1024 };
    if (strlen(name) >= MAX_BYTES)
        return false;
    char *punycode = NULL;
    errno = 0;
    int status = idn2_to_ascii_8z(name, &punycode, IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL);
    if (status != IDN2_OK && errno == ENOMEM)
        memory_exhausted();
    bool valid = status == IDN2_OK && spell_ascii(punycode, host);
    idn2_free(punycode);
    return valid;
}

// Drops a port and a final dot, and turns an international name into Punycode.
static bool spell_name(char *name, char *host) {
    if (!cut_port(name + strcspn(name, ":")))
        return false;
    size_t length = strlen(name);
    if (length && name[length - 1] == '.')
        name[length - 1] = '\0';
    for (const char *at = name; *at; at++)
        if (*at & 0x80)
            return spell_international(name, host);
    return spell_ascii(name, host);
}

bool host_spell(char *name, enum name_cover cover, char *host) {
    bool is_ipv6 = name[0] == '[' || strchr(name, ':') != strrchr(name, ':');
    return is_ipv6 ? cover == COVERS_ITSELF && spell_ipv6(name, host) : spell_name(name, host);
}

bool name_table_add(struct name_table *table, char *name, enum name_cover cover,
                    enum name_rank rank) {
    char host[MAX_HOST_BYTES + 1];
    if (!host_spell(name, cover, host))
        return false;
    struct table bytes = builder_add_text(table->builder, host);
    struct name_slot entry = {.hash = NAME_HASH_START,
                              .name = bytes.offset,
                              .length = bytes.count,
                              .itself = cover & COVERS_ITSELF ? rank : 0,
                              .below = cover & COVERS_BELOW ? rank : 0};
    for (u32 i = bytes.count; i-- > 0;)
        entry.hash = name_hash_step(entry.hash, host[i]);
    vector_append(&table->entries, &entry, sizeof entry);
    return true;
}

void name_table_truncate(struct name_table *table, size_t first) {
    table->entries.length = first * sizeof(struct name_slot);
}

static bool rank_lists(u32 rank) {
    return rank == RANK_LISTED || rank == RANK_IMPORTANT;
}

size_t name_table_count_listed(const struct name_table *table, size_t first) {
    size_t listed = 0;
    for (size_t i = first; i < name_table_count(table); i++)
        listed += rank_lists(entries_of(table)[i].itself) || rank_lists(entries_of(table)[i].below);
    return listed;
}

void name_table_end_group(struct name_table *table, bool subdomains) {
    struct group group = {.first = table->group_start, .end = name_table_count(table)};
    for (size_t i = group.first; subdomains && i < group.end; i++)
        entries_of(table)[i].below =
            max_u32(entries_of(table)[i].below, entries_of(table)[i].itself);
    if (group.end > group.first)
        kept_list_add_names(table->builder->reader, entries_of(table) + group.first,
                            (group.end - group.first) * sizeof(struct name_slot));
    if (name_table_count_listed(table, group.first) < group.end - group.first)
        vector_append(&table->groups, &group, sizeof group);
    table->group_start = group.end;
}

static struct text name_of(const struct program *program, struct name_slot entry) {
    return text_of(PROGRAM_AT(program, u8, entry.name), entry.length);
}

static void insert(const struct program *program, struct slots slots, struct name_slot entry) {
    struct name_slot *slot = &slots.all[name_set_find(program, slots.all, slots.count, entry.hash,
                                                      name_of(program, entry))];
    entry.itself = max_u32(entry.itself, slot->itself);
    entry.below = max_u32(entry.below, slot->below);
    *slot = entry;
}

// Whether the winning rank in `slots` lists `name` or, if `itself` is false, those of its
// subdomains that have no entry.
static bool slots_list(const struct program *program, struct slots slots, struct text name,
                       bool itself) {
    u32 hash = NAME_HASH_START;
    u32 winner = 0;
    for (u32 start = name.length; start-- > 0;) {
        hash = name_hash_step(hash, name.bytes[start]);
        if (start && name.bytes[start - 1] != '.')
            continue;
        struct name_slot slot =
            slots.all[name_set_find(program, slots.all, slots.count, hash, text_from(name, start))];
        u32 rank = !start && itself ? slot.itself : slot.below;
        if (rank > winner || (rank && winner <= RANK_LISTED))
            winner = rank;
    }
    return rank_lists(winner);
}

// `plain` holds the entries that belong to no group with exceptions.
static u8 final_mark(const struct name_table *table, struct slots plain, const struct group *own,
                     struct name_slot entry, bool itself) {
    const struct program *program = builder_program(table->builder);
    const struct group *groups = table->groups.data;
    struct text name = name_of(program, entry);
    if (!(itself ? entry.itself : entry.below))
        return NAME_UNMARKED;
    bool listed =
        slots_list(program, own->slots, name, itself) || slots_list(program, plain, name, itself);
    for (size_t i = 0; !listed && i < VECTOR_COUNT(&table->groups, struct group); i++)
        listed = &groups[i] != own && slots_list(program, groups[i].slots, name, itself);
    return listed ? NAME_LISTED : NAME_EXEMPT;
}

static u32 slot_count_for(size_t entries) {
    return power_of_two_from(2 * entries + 1);
}

// Inserts the entries that belong to no group with exceptions.
static void insert_plain(struct name_table *table, struct slots slots) {
    _Static_assert((u32)RANK_LISTED == NAME_LISTED, "slots_list reads marks as ranks");
    const struct group *groups = table->groups.data;
    size_t group_count = VECTOR_COUNT(&table->groups, struct group);
    for (size_t g = 0, i = 0; g <= group_count; g++) {
        for (; i < (g < group_count ? groups[g].first : name_table_count(table)); i++) {
            struct name_slot entry = entries_of(table)[i];
            entry.itself = entry.itself ? NAME_LISTED : NAME_UNMARKED;
            entry.below = entry.below ? NAME_LISTED : NAME_UNMARKED;
            insert(builder_program(table->builder), slots, entry);
        }
        i = g < group_count ? groups[g].end : i;
    }
}

// The data plane knows neither ranks nor groups: for it the longest marked suffix decides. That is
// right if each entry is marked with what all the groups together say at its name.
static void insert_groups(struct name_table *table, struct slots plain) {
    const struct program *program = builder_program(table->builder);
    struct name_slot *entries = entries_of(table);
    struct group *groups = table->groups.data;
    size_t group_count = VECTOR_COUNT(&table->groups, struct group);
    size_t slot_count = 0;
    for (size_t g = 0; g < group_count; g++)
        slot_count += groups[g].slots.count = slot_count_for(groups[g].end - groups[g].first);
    struct vector scratch = {0};
    struct name_slot *unused = vector_extend(&scratch, slot_count * sizeof *unused);
    for (size_t g = 0; g < group_count; g++) {
        groups[g].slots.all = unused;
        unused += groups[g].slots.count;
        for (size_t i = groups[g].first; i < groups[g].end; i++)
            insert(program, groups[g].slots, entries[i]);
    }
    for (size_t g = 0; g < group_count; g++) {
        for (size_t i = groups[g].first; i < groups[g].end; i++) {
            entries[i].itself = final_mark(table, plain, &groups[g], entries[i], true);
            entries[i].below = final_mark(table, plain, &groups[g], entries[i], false);
        }
    }
    for (size_t g = 0; g < group_count; g++)
        for (size_t i = groups[g].first; i < groups[g].end; i++)
            insert(program, plain, entries[i]);
    vector_free(&scratch);
}

static void fill_filter(struct slots slots) {
    u32 *filter = (u32 *)(slots.all + slots.count);
    for (const struct name_slot *slot = slots.all; slot < slots.all + slots.count; slot++)
        if (slot->name)
            filter[name_filter_word(slots.count, slot->hash)] |= name_filter_bits(slot->hash);
}

struct table name_table_build(struct name_table *table) {
    struct builder *builder = table->builder;
    size_t count = builder->reader->failed ? 0 : name_table_count(table);
    struct table set = {.count = slot_count_for(count)};
    set.offset = builder_add(builder, NULL,
                             set.count * sizeof(struct name_slot) +
                                 name_filter_words(set.count) * sizeof(u32));
    struct slots slots = {.all = BUILDER_AT(builder, struct name_slot, set.offset),
                          .count = set.count};
    if (!builder->reader->failed) {
        insert_plain(table, slots);
        insert_groups(table, slots);
        fill_filter(slots);
    }
    vector_free(&table->entries);
    vector_free(&table->groups);
    return set;
}
