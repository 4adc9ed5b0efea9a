// What index.h and judge.h do for a whole message, with a warp's lanes sharing the work. Every lane
// calls each of these. The lanes look up different keys, and then test different rules.
#pragma once

#include "kernels/proto/usual.h"
#include "kernels/rules/judge.h"
#include "kernels/rules/undecided.h"

#if WARP_LANES > 1

// A lane has at most one key of each of these kinds at a time.
enum lane_key {
    LANE_HOST,
    LANE_METHOD,
    LANE_PATH,
    LANE_PREFIX,
    LANE_SUFFIX,
    LANE_NUMBER,
    LANE_KEYS,
    LANE_HASHES = LANE_NUMBER, // the kinds that are hashes of text
};

struct lane_keys {
    u32 keys[LANE_KEYS];
    u32 wanted; // a bit for each that is to be looked up
};

// Most keys find their first slot empty, so all of those slots are loaded at once.
DEVICE struct candidates candidates_add_lane_keys(struct candidates found,
                                                  const struct program *program, struct table index,
                                                  struct lane_keys own) {
    const struct key_slot *slots = PROGRAM_AT(program, struct key_slot, index.offset);
    u32 occupied = 0;
    UNROLLED
    for (u32 kind = 0; kind < LANE_KEYS; kind++) {
        u32 slot = own.wanted >> kind & 1 ? key_first_slot(index.count, own.keys[kind]) : 0;
        occupied |= (u32)(slots[slot].first.items != 0) << kind;
    }
    ROLLED
    for (u32 rest = own.wanted & occupied; rest; rest &= rest - 1) {
        u32 key = 0;
        UNROLLED
        for (u32 kind = 0; kind < LANE_KEYS; kind++)
            key = (rest & -rest) == 1U << kind ? own.keys[kind] : key;
        found = candidates_add(found, program, index, key);
    }
    return found;
}

// For IPv4's addresses and the ports, eight lanes take a field, each with one more digit. A port
// has only four digits, so the last lane is free for KEY_ALWAYS.
DEVICE struct lane_keys lane_number_key(const struct rule_index *index,
                                        const struct packet *packet) {
    enum { MOST_DIGITS = 8 };
    const struct headers *headers = &packet->headers;
    u32 digits = lane_index() % MOST_DIGITS + 1;
    bool is_destination = lane_index() / MOST_DIGITS % 2;
    bool is_port = lane_index() >= 2 * MOST_DIGITS;
    bool is_last = lane_index() == WARP_LANES - 1;
    u32 field = (is_port ? FIELD_SRC_PORT : FIELD_SRC) + is_destination;
    u32 address = frame_u32(packet->data, is_destination ? dst_address_offset(headers)
                                                         : src_address_offset(headers));
    u32 port = is_destination ? headers->dst_port : headers->src_port;
    u32 key = key_of_digits(field, (u64)(is_port ? port << 16 : address) << 32, 0, digits);
    bool is_used =
        (index->digits[field] >> (digits - 1) & 1) & (is_port | (headers->ip_version == 4));
    struct lane_keys own = {.wanted = (u32)(is_used | is_last) << LANE_NUMBER};
    own.keys[LANE_NUMBER] = is_last ? (u32)KEY_ALWAYS : key;
    return own;
}

// Adds the keys of the host, of the whole method and path, and of the path's prefixes and suffixes.
// All lanes run all those hashes side by side, and lane i keeps their values after i + 1 bytes.
DEVICE struct candidates candidates_add_hashes(struct candidates found,
                                               const struct program *program,
                                               const struct rule_index *index,
                                               const struct fields *fields, struct lane_keys own) {
    struct text host =
        text_before(fields->host, index->fields >> FIELD_HOST & 1 ? fields->host.length : 0);
    // A ClientHello has neither, and nor has its filter's index, so any byte will do.
    struct text method = fields->method.bytes ? fields->method : TEXT("-");
    struct text path = fields->path.bytes ? fields->path : TEXT("-");
    struct text_shapes shapes = index->path;
    u64 affixes = shapes.prefixes | shapes.suffixes;
    u32 affix_bytes = affixes >> 32 ? (u32)MOST_AFFIX_BYTES : highest_bit(affixes | 1) + 1;
    u32 end = max_u32(max_u32(host.length, method.length),
                      shapes.whole ? path.length : min_u32(path.length, affix_bytes));
    u32 hashes[LANE_HASHES] = {
        NAME_HASH_START, key_seeded(FIELD_METHOD, KEY_WHOLE), key_seeded(FIELD_PATH, KEY_WHOLE),
        key_seeded(FIELD_PATH, KEY_PREFIX), key_seeded(FIELD_PATH, KEY_SUFFIX)};
    ROLLED
    for (u32 at = 0; at < end; at += WARP_LANES, own.wanted = 0) {
        u32 i = at + lane_index();
        u32 in_path = min_u32(i, path.length - 1);
        const u8 *in_host = i < host.length ? host.bytes + host.length - 1 - i : path.bytes;
        u32 bytes = byte_lower(*in_host) |
                    key_folded(method.bytes[min_u32(i, method.length - 1)]) << 8 |
                    key_folded(path.bytes[in_path]) << 16 |
                    (u32)key_folded(path.bytes[path.length - 1 - in_path]) << 24;
        bool has_affix = (i < path.length) & (i < MOST_AFFIX_BYTES);
        own.wanted |= ((i + 1 == host.length) | ((i < host.length) & (in_host[-1] == '.')))
                          << LANE_HOST |
                      ((i + 1 == method.length) & (index->method.whole != 0)) << LANE_METHOD |
                      ((i + 1 == path.length) & (shapes.whole != 0)) << LANE_PATH |
                      (has_affix & (u32)(shapes.prefixes >> i % 64)) << LANE_PREFIX |
                      (has_affix & (u32)(shapes.suffixes >> i % 64)) << LANE_SUFFIX;
        for (u32 lane = 0, count = min_u32(end - at, WARP_LANES); lane < count; lane++) {
            u32 next = warp_shuffle(bytes, lane);
            hashes[LANE_HOST] = fnv_step(hashes[LANE_HOST], next);
            hashes[LANE_METHOD] = fnv_step(hashes[LANE_METHOD], next >> 8);
            hashes[LANE_PATH] = fnv_step(hashes[LANE_PATH], next >> 16);
            hashes[LANE_PREFIX] = fnv_step(hashes[LANE_PREFIX], next >> 16);
            hashes[LANE_SUFFIX] = fnv_step(hashes[LANE_SUFFIX], next >> 24);
            UNROLLED
            for (u32 kind = 0; kind < LANE_HASHES; kind++)
                own.keys[kind] = lane == lane_index() ? hashes[kind] : own.keys[kind];
        }
        found = candidates_add_lane_keys(found, program, index->slots, own);
    }
    return found;
}

DEVICE struct candidates candidates_add_path_windows(struct candidates found,
                                                     const struct program *program,
                                                     struct table slots, struct text text,
                                                     u32 widths) {
    ROLLED
    for (; widths; widths &= widths - 1) {
        u32 bytes = lowest_bit(widths) + 1;
        ROLLED
        for (u32 at = lane_index(); at + bytes <= text.length; at += WARP_LANES) {
            u64 window = 0;
            for (u32 i = 0; i < bytes; i++)
                window = window_step(window, text.bytes[at + i]);
            found = candidates_add(found, program, slots, key_of_window(FIELD_PATH, window, bytes));
        }
    }
    return found;
}

// The lane's share of the keys that few indexes have.
DEVICE_CALL struct candidates candidates_add_rare(struct candidates found,
                                                  const struct program *program,
                                                  const struct rule_index *index,
                                                  const struct packet *packet, struct text method,
                                                  struct text path) {
    if (index->fields >> FIELD_SRC_IPV6 & 3 && packet->headers.ip_version == 6)
        found = rules_by_numbers(found, program, index, packet);
    if (index->method.prefixes | index->method.suffixes | index->method.windows)
        found =
            candidates_add_text(found, program, index->slots, &index->method, FIELD_METHOD, method);
    return candidates_add_path_windows(found, program, index->slots, path, index->path.windows);
}

// The first group that any lane has candidates in, with those of all lanes.
DEVICE struct candidates candidates_merged(struct candidates own) {
    u32 number = warp_min(own.group.number);
    bool has_first = own.group.number == number;
    return (struct candidates){
        .group = {.number = number, .items = warp_or(has_first ? own.group.items : 0)},
        .next = warp_min(has_first ? own.next : own.group.number)};
}

DEVICE struct candidates rules_find_together(const struct stage_call *call,
                                             const struct usual_message *usual, u32 group) {
    const struct program *program = call->context->program;
    const struct filter *filter = filter_of(call);
    if (!filter->index)
        return rules_in_turn(filter->rules.count, group);
    const struct rule_index *index = PROGRAM_AT(program, struct rule_index, filter->index);
    const struct fields *fields = &usual->fields;
    const struct packet *packet = &DEREF(call->packet);
    bool has_rare = (index->method.prefixes | index->method.suffixes | index->method.windows |
                     index->path.windows) != 0 ||
                    packet->headers.ip_version == 6;
    bool has_header =
        usual->name.bytes && index->header_name_lengths >> usual->name.length % 32 & 1;
    struct candidates found = candidates_add_hashes(candidates_from(group), program, index, fields,
                                                    lane_number_key(index, packet));
    if (has_rare)
        found = candidates_add_rare(found, program, index, packet, fields->method, fields->path);
    if (has_header)
        found = candidates_add_text(found, program, index->slots, &index->header,
                                    key_of_text(FIELD_HEADER, usual->name), usual->value);
    return candidates_merged(found);
}

// It leaves out the rule's rate.
DEVICE bool rule_fits_whole(const struct stage_call *call, const struct fields *fields, u32 index) {
    const struct rule *rule = filter_rule(call, index);
    if (rule_fit(call->context->program, rule, fields) != FIT_YES)
        return false;
    struct stage_call own_call = *call; // only this copy needs a place on the stack
    return !rule->match || rule_matches_packet(&own_call, rule);
}

// The rules that fit but for their rates, in the first group from `group` on that has candidates.
DEVICE struct candidates rules_fit_together(const struct stage_call *call,
                                            const struct usual_message *usual, u32 group) {
    struct candidates found = rules_find_together(call, usual, group);
    u32 rule = found.group.number * GROUP_ITEMS + lane_index();
    found.group.items = warp_ballot(found.group.items >> lane_index() & 1 &&
                                    rule_fits_whole(call, &usual->fields, rule));
    return found;
}

// Whether a filter whose default is to pass would do nothing but count the message as seen.
DEVICE bool filter_ignores_together(struct stage_call call, const struct usual_message *usual) {
    struct candidates found = rules_before_first();
    ROLLED
    while (!found.group.items && found.next != NO_GROUP)
        found = rules_fit_together(&call, usual, found.next);
    return !found.group.items && usual->length <= filter_of(&call)->max_head;
}

// The leader calls it, for rules that fit but for their rates. Returns whether one has decided.
DEVICE_CALL bool rules_take_group(struct stage_call call, struct item_group group) {
    struct rule_scan scan = rule_scan_start(&call, false);
    for (struct candidates found = {.group = group}; found.group.items && !scan.rule;) {
        u32 i = candidates_take(&found);
        rule_scan_take(&scan, &call, i, fit_if(rule_rate_fits(&call, filter_rule(&call, i))));
    }
    if (scan.rule)
        rule_scan_apply(scan, &call);
    return scan.rule;
}

// The leader calls it, after the rules. `is_decided` says whether one of them has decided.
DEVICE_CALL void filter_end_head(struct stage_call call, u32 length, bool is_decided) {
    if (!is_decided)
        rule_scan_apply(rule_scan_start(&call, false), &call);
    if (!call.packet->outcome.verdict && length > filter_of(&call)->max_head)
        filter_undecided(&call, CAUSE_TOO_LONG, true);
}

DEVICE void filter_judge_together(struct stage_call call, const struct usual_message *usual) {
    const struct filter *filter = filter_of(&call);
    bool may_drop = action_drops(filter->default_action) | (usual->length > filter->max_head);
    bool is_decided = false;
    ROLLED
    for (struct candidates found = rules_before_first(); !is_decided && found.next != NO_GROUP;) {
        found = rules_fit_together(&call, usual, found.next);
        warp_sync();
        if (found.group.items)
            is_decided = warp_ballot(lane_is_leader() && rules_take_group(call, found.group));
    }
    if (may_drop && lane_is_leader())
        filter_end_head(call, usual->length, is_decided);
    warp_sync();
}

#endif
