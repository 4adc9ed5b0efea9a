#include "daemon/config/taps.h"

#include <string.h>

#include "daemon/base/files.h"
#include "daemon/base/threads.h"
#include "daemon/base/units.h"
#include "daemon/config/file_uses.h"
#include "daemon/config/spec.h"
#include "daemon/config/values.h"

enum { LEAST_ROTATE_BYTES = 1000, MOST_KEPT = 100000 };

static struct spool_spec read_spool(struct reader *reader, const struct node *map,
                                    const char *what) {
    const struct node *file = read_required(reader, map, "file", what);
    struct spool_spec spool = {read_path(reader, file, "file")};
    if (spool.path && strcmp(file->text, "-") == 0)
        reader_fail(reader, file->place, "%s cannot go to standard output; name a file", what);
    const struct node *size = node_get(map, "rotate_size");
    const char *text = read_text(reader, size, "rotate_size");
    if (text &&
        !(parse_size(text, &spool.rotate_bytes) && spool.rotate_bytes >= LEAST_ROTATE_BYTES))
        reader_fail(reader, size->place,
                    "rotate_size cannot be %s; allowed: 1kB or more, such as 100MB or 2GiB",
                    quoted(text).text);
    spool.rotate_ns = read_duration(reader, map, "rotate_time", "1s", "8760h", 0);
    spool.keep = read_number(reader, map, "keep", 1, MOST_KEPT, 0);
    return spool;
}

static bool rotate_alike(const struct spool_spec *a, const struct spool_spec *b) {
    return a->rotate_bytes == b->rotate_bytes && a->rotate_ns == b->rotate_ns && a->keep == b->keep;
}

static void take_action(struct reader *reader, const struct node *value, void *actions) {
    const char *const *names = WORDS("pass", "drop", "reset", "count");
    if (word_index(value->text, names) < 0)
        reader_fail(reader, value->place, "an action cannot be %s; %sallowed: %s",
                    quoted(value->text).text, suggestion(value->text, names).text,
                    alternatives(names).text);
    else
        *(u32 *)actions |= 1U << action_named(value->text);
}

void read_audit(struct reader *reader, struct taps_spec *taps, const struct node *node) {
    if (!node)
        return;
    read_keys(reader, node, "audit", WORDS(SPOOL_KEYS, "actions"), NULL);
    taps->audit = read_spool(reader, node, "audit");
    if (!reader->failed)
        reader_use_file(reader, node_get(node, "file")->place, taps->audit.path, "the audit log",
                        FILE_ROTATED);
    if (node_get(node, "actions"))
        read_values(reader, node_get(node, "actions"), "actions", take_action,
                    &taps->audit_actions);
    else
        taps->audit_actions = (2U << ACTION_COUNT) - 1;
}

u32 read_capture_file(struct reader *reader, struct taps_spec *taps, const struct node *options) {
    struct spool_spec spool = read_spool(reader, options, "capture");
    if (reader->failed)
        return 0;
    struct place place = node_get(options, "file")->place;
    for (u32 i = 0; i < taps->capture_count; i++) {
        if (!files_are_same(spool.path, taps->captures[i].path))
            continue;
        if (!rotate_alike(&spool, &taps->captures[i]) &&
            !rotate_alike(&spool, &(struct spool_spec){0}))
            reader_fail(reader, place,
                        "an earlier stage rotates %s differently; set the rotation there alone",
                        quoted(spool.path).text);
        return i;
    }
    if (taps->capture_count == MAX_CAPTURE_FILES) {
        reader_fail(reader, place, "a spec captures to at most %d files", MAX_CAPTURE_FILES);
        return 0;
    }
    reader_use_file(reader, place, spool.path, "a capture stage's file", FILE_ROTATED);
    taps->captures[taps->capture_count] = spool;
    return taps->capture_count++;
}

void describe_spool(const struct spool_spec *spool, FILE *plan) {
    fprintf(plan, " to %s", quoted(spool->path).text);
    if (spool->rotate_bytes)
        fprintf(plan, ", rotated at %llu bytes", spool->rotate_bytes);
    if (spool->rotate_ns)
        fprintf(plan, ", rotated after %g s", (double)spool->rotate_ns / NS_PER_S);
    if (spool->keep)
        fprintf(plan, ", keeping %u", spool->keep);
}

void describe_audit(const struct taps_spec *taps, FILE *plan) {
    if (!taps->audit_actions)
        return;
    fputs("audit: hits of", plan);
    for (u32 action = 0; action <= ACTION_COUNT; action++)
        if (taps->audit_actions >> action & 1)
            fprintf(plan, " %s%s", action_names[action],
                    taps->audit_actions >> action > 1 ? "," : " rules");
    describe_spool(&taps->audit, plan);
    fputc('\n', plan);
}

static bool spools_alike(const struct spool_spec *a, const struct spool_spec *b) {
    return strcmp(a->path, b->path) == 0 && rotate_alike(a, b);
}

const char *taps_spec_difference(const struct taps_spec *a, const struct taps_spec *b) {
    bool same = a->capture_count == b->capture_count;
    for (u32 i = 0; same && i < a->capture_count; i++)
        same = spools_alike(&a->captures[i], &b->captures[i]);
    if (!same)
        return "the capture files, their order or their rotation have changed";
    if (a->audit_actions != b->audit_actions ||
        (a->audit_actions && !spools_alike(&a->audit, &b->audit)))
        return "audit has changed";
    return NULL;
}
