#include "daemon/observe/listed_entries.h"

#include "daemon/compile/names.h"
#include "daemon/compile/rule_lists.h"
#include "daemon/observe/noted_request.h"

static const struct list_entry *find_path(const struct list_index *index, struct text path) {
    u8 normal[NOTE_FIELD_MAX_BYTES];
    const struct list_entry *entry =
        list_find_pattern(index, http_normalise_path(path, false, normal));
    return entry ? entry : list_find_pattern(index, http_normalise_path(path, true, normal));
}

static const struct list_entry *find_header(const struct rule_list *list, struct text lines) {
    const struct list_entry *entry = NULL;
    for (struct text value; !entry && take_header(&lines, list->header, &value);)
        entry = list_find_pattern(list->index, value);
    return entry;
}

static const struct list_entry *find_in_request(const struct spec *spec,
                                                const struct rule_list *list,
                                                struct noted_request request) {
    switch (list->field) {
    case LISTED_HOST:
        return list_find_host(list->index, spec->program, name_of_host(request.authority));
    case LISTED_PATH:
        return find_path(list->index, request.path);
    case LISTED_HEADER:
        return find_header(list, request.lines);
    default:
        return list_find_pattern(list->index, request.method);
    }
}

static const struct list_entry *find_in_message(const struct spec *spec,
                                                const struct rule_list *list,
                                                const struct noted_event *noted,
                                                const struct note *message) {
    if (!message)
        return NULL;
    if (message->kind == NOTE_HTTP_REQUEST)
        return find_in_request(spec, list, noted_request_of(noted, message));
    if (list->field == LISTED_HOST)
        return list_find_host(list->index, spec->program, name_of_host(note_text(message, 0)));
    if (list->field != LISTED_DNS_TYPE || message->kind != NOTE_DNS_QUERY)
        return NULL;
    u32 type = frame_u16(note_text(message, 1).bytes, 0);
    return list_find_number(list->index, type, dns_type_name(type));
}

// The pieces that were searched follow the stage's last hit.
static const struct list_entry *find_content(const struct list_index *index,
                                             const struct noted_event *noted,
                                             const struct note *hit) {
    struct vector searched = {0};
    for (const struct note *note = note_after(noted, hit, NOTE_SEARCHED);
         note && (const u8 *)note < noted->notes_end && note->kind == NOTE_SEARCHED;
         note = (const struct note *)note_end(note))
        vector_append(&searched, note_text(note, 0).bytes, note->lengths[0]);
    const struct list_entry *entry =
        list_find_literal(index, text_of(searched.data, searched.length));
    vector_free(&searched);
    return entry;
}

static const struct list_entry *find_entry(const struct spec *spec, const struct rule_list *list,
                                           const struct noted_event *noted,
                                           const struct finding *finding) {
    const struct event *event = noted->event;
    const struct headers *headers = list->is_inner ? &event->inner : &event->packet.headers;
    switch (list->field) {
    case LISTED_CONTENT:
        return find_content(list->index, noted, finding->hit);
    case LISTED_SRC:
        return list_find_address(list->index, headers->ip_version,
                                 list->is_inner ? event->inner_src : event->src);
    case LISTED_DST:
        return list_find_address(list->index, headers->ip_version,
                                 list->is_inner ? event->inner_dst : event->dst);
    case LISTED_SRC_PORT:
        return list_find_number(list->index, headers->src_port, NULL);
    case LISTED_DST_PORT:
        return list_find_number(list->index, headers->dst_port, NULL);
    case LISTED_PROTOCOL:
        return list_find_number(list->index, headers->protocol, protocol_name(headers->protocol));
    case LISTED_VLAN:
        return list_find_number(list->index, headers->vlan, NULL);
    case LISTED_ETHERTYPE:
        return list_find_number(list->index, headers->ethertype, NULL);
    default:
        return find_in_message(spec, list, noted, finding->message);
    }
}

struct listed_entry listed_entry_of(const struct spec *spec, const struct rule_list *lists,
                                    const struct noted_event *noted,
                                    const struct finding *finding) {
    for (const struct rule_list *list = lists; list; list = list->next) {
        const struct list_entry *entry = find_entry(spec, list, noted, finding);
        if (entry)
            return (struct listed_entry){.text = kept_list_text(list->list, entry),
                                         .file = list->list->name,
                                         .line = entry->line};
    }
    return (struct listed_entry){0};
}
