#include "daemon/compile/host_names.h"

#include <string.h>

#include "daemon/compile/host_lines.h"
#include "daemon/config/list_file.h"
#include "kernels/util/text.h"

struct hosts {
    struct name_table names;
    struct zone_file zone;
    struct place record_start; // of the zone's last record
    struct vector copy;        // of the value that is being read
};

static void take_host(struct reader *reader, const struct node *value, void *context) {
    struct hosts *hosts = context;
    struct name_table *names = &hosts->names;
    struct text text = text_trim(text_of((const u8 *)value->text, strlen(value->text)));
    hosts->copy.length = 0;
    char *copy = memcpy(vector_extend(&hosts->copy, text.length + 1UL), text.bytes, text.length);
    if (!hosts->zone.open_parentheses)
        hosts->record_start = value->place;

    size_t first = name_table_count(names);
    const char *refusal = value->from_list_file
                              ? host_line_read(names, &hosts->zone, copy, value->place.column > 1)
                              : host_pattern_read(names, copy);
    if (refusal) {
        name_table_truncate(names, first); // a line counts whole or not at all
        reader_fail(reader, value->place, "%s is not a host pattern; %s", quoted(value->text).text,
                    refusal);
    }
    reader->values_in_line = name_table_count_listed(names, first);
    if (!value->from_list_file)
        name_table_end_group(names, false);
}

static void end_file(struct reader *reader, const struct list_file *file, void *context) {
    struct hosts *hosts = context;
    if (hosts->zone.open_parentheses)
        reader_fail(reader, hosts->record_start, "the '(' of this record is never closed");
    if (!file->entries && name_table_count(&hosts->names) > hosts->names.group_start)
        reader_warn(reader, file->name->place,
                    "%s has only exceptions, which apply to the entries of their own file alone",
                    quoted(file->path).text);
    name_table_end_group(&hosts->names, file->subdomains);
    hosts->zone = (struct zone_file){0};
}

static struct name_set compile_set(struct builder *builder, const struct node *node,
                                   const char *key) {
    static const struct value_syntax syntax = {
        .kind = VALUES_HOSTS, .take = take_host, .end_file = end_file};
    struct hosts hosts = {.names = {.builder = builder}};
    const char *summary = read_values_as(builder->reader, node, key, &syntax, &hosts);
    vector_free(&hosts.copy);
    return (struct name_set){
        .file = list_file_alone(node), .summary = summary, .slots = name_table_build(&hosts.names)};
}

// One blocklist usually serves both http_filter and tls_filter.
struct name_set host_names_compile(struct builder *builder, const struct node *node,
                                   const char *key) {
    enum { MIN_SLOTS_TO_SHARE = 4096 }; // so that many small lists make no long search
    const struct name_set *earlier = builder->name_sets.data;
    const struct node *file = list_file_alone(node);
    for (size_t i = 0; file && i < VECTOR_COUNT(&builder->name_sets, struct name_set); i++)
        if (list_file_compare(earlier[i].file, file) == 0)
            return earlier[i];
    struct name_set set = compile_set(builder, node, key);
    if (file && set.slots.count >= MIN_SLOTS_TO_SHARE)
        vector_append(&builder->name_sets, &set, sizeof set);
    return set;
}
