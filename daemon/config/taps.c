#include "daemon/config/taps.h"

#include <string.h>

#include "kernels/abi/verdict.h"
#include "lib/threads.h"

const char *const rule_action_names[] = {"pass", "drop", "reset", "count", NULL};
const char *const audit_event_names[] = {"alert", "drop", "http", "tls",
                                         "quic",  "dns",  "flow", NULL};

static void refuse_standard_output(const struct option_value *value) {
    if (strcmp(value->node->text, "-") == 0)
        reader_fail(value->reader, value->node->place,
                    "%s cannot go to standard output; name a file", value->what);
}

const struct config_option spool_options[] = {
    OPTION("file", "Where to write, relative to the spec. Its folder must exist.",
           .type = OPTION_PATH, INTO(struct spool_spec, path), .required = true,
           .needs_restart = true, .read = refuse_standard_output, .example = "records"),
    OPTION("rotate_size",
           "Start a new file rather than exceed this size; 100MB without rotate_time.",
           .type = OPTION_SIZE, .bounds = WORDS("1kB"), INTO(struct spool_spec, rotate_bytes),
           .needs_restart = true, .example = "100MB"),
    OPTION("rotate_time", "Start a new file this long after its first record.",
           DURATION("1s", "8760h"), INTO(struct spool_spec, rotate_ns), .needs_restart = true,
           .example = "1h"),
    OPTION("keep",
           "Remove all but this many rotated files. By default 1 GB stays, or all if the rotation "
           "is given.",
           NUMBER(1, 100000), INTO(struct spool_spec, keep), .needs_restart = true),
    {0},
};

// A spec that chooses its own rotation has also chosen whether files are removed.
static void bound_by_default(struct spool_spec *spool) {
    enum { ROTATE_BYTES = 100 * 1000 * 1000, KEEP = 10 };
    if (spool->rotate_bytes || spool->rotate_ns)
        return;
    spool->rotate_bytes = ROTATE_BYTES;
    spool->keeps_by_default = !spool->keep;
    spool->keep = spool->keep ? spool->keep : KEEP;
}

static void take_action(struct reader *reader, const struct node *value, void *actions) {
    if (word_index(value->text, rule_action_names) < 0)
        REFUSE_VALUE(reader, value, "an action", "; %sallowed: %s",
                     suggestion(value->text, rule_action_names).text,
                     alternatives(rule_action_names).text);
    else
        *(u32 *)actions |= 1U << word_index(value->text, action_names);
}

static void read_actions(const struct option_value *value) {
    *(u32 *)value->field = 0;
    read_values(value->reader, value->node, value->key, take_action, value->field);
}

static void take_event(struct reader *reader, const struct node *value, void *context) {
    struct taps_spec *taps = context;
    int event = word_index(value->text, audit_event_names);
    if (event < 0)
        REFUSE_VALUE(reader, value, "an event", "; %sallowed: %s",
                     suggestion(value->text, audit_event_names).text,
                     alternatives(audit_event_names).text);
    else if (event > AUDIT_DROP && taps->audit_format != AUDIT_FORMAT_EVE)
        reader_fail(reader, value->place, "the event %s needs 'format: eve' beside 'events'",
                    quoted(value->text).text);
    else
        taps->named_events |= 1U << event;
}

static void read_events(const struct option_value *value) {
    struct taps_spec *taps = value->target;
    read_values(value->reader, value->node, value->key, take_event, taps);
    if (!taps->named_events)
        reader_fail(value->reader, value->node->place,
                    "events needs an event; for no log, leave 'audit' out");
    taps->audit_events = taps->named_events;
    taps->events_place = value->node->place;
}

const struct config_option audit_options[] = {
    INCLUDE(spool_options),
    OPTION("format", "gpuwire's own JSON lines, or Suricata's EVE.", CHOICE("json", "eve"),
           INTO(struct taps_spec, audit_format), .needs_restart = true),
    OPTION("events", "What to log: by default, all that the format has. json has alert and drop.",
           .many = true, .words = audit_event_names, INTO(struct taps_spec, audit_events),
           .needs_restart = true, .read = read_events),
    OPTION("actions",
           "Log only the hits of rules with these actions. By default all, but in EVE not pass.",
           .many = true, .words = rule_action_names, INTO(struct taps_spec, audit_actions),
           .needs_restart = true, .read = read_actions),
    OPTION("rate", "The most lines a second, after a burst of ten times as many.",
           NUMBER(1, 10000000), INTO(struct taps_spec, audit_rate), .fallback = "1000",
           .needs_restart = true),
    {0},
};

static void complete_audit(struct taps_spec *taps, const struct node *audit) {
    bool is_eve = taps->audit_format == AUDIT_FORMAT_EVE;
    if (!node_get(audit, "actions"))
        taps->audit_actions = WATCH_ACTIONS & ~((u32)is_eve << ACTION_PASS);
    if (!node_get(audit, "events")) {
        taps->audit_events = (1U << (is_eve ? AUDIT_EVENT_COUNT : AUDIT_DROP + 1)) - 1;
        if (!(taps->audit_actions >> ACTION_DROP & 1))
            taps->audit_events &= ~(1U << AUDIT_DROP);
    }
    if (!audit_has(taps, AUDIT_ALERT))
        taps->audit_actions = 0;
}

void read_audit(const struct option_value *value) {
    struct reader *reader = value->reader;
    struct taps_spec *taps = value->field;
    options_read(reader, value->node, value->key, spool_options, &taps->audit, NULL);
    if (!reader->failed)
        reader_use_file(reader, node_get(value->node, "file")->place, taps->audit.path,
                        "the audit log", FILE_ROTATED);
    bound_by_default(&taps->audit);
    options_read(reader, value->node, value->key, audit_options, taps, NULL);
    complete_audit(taps, value->node);
}

static bool rotate_alike(struct spool_spec a, struct spool_spec b) {
    a.path = b.path;
    return !options_changed(spool_options, &a, &b);
}

u32 read_capture_file(struct reader *reader, struct taps_spec *taps, const struct node *options) {
    struct spool_spec spool = {0};
    options_read(reader, options, "capture", spool_options, &spool, NULL);
    if (reader->failed)
        return 0;
    struct place place = node_get(options, "file")->place;
    bool has_rotation = !rotate_alike(spool, (struct spool_spec){0});
    bound_by_default(&spool);
    for (u32 i = 0; i < taps->capture_count; i++) {
        if (!files_are_same(spool.path, taps->captures[i].path))
            continue;
        if (has_rotation && !rotate_alike(spool, taps->captures[i]))
            reader_fail(reader, place,
                        "an earlier stage rotates %s differently; set the rotation there alone",
                        quoted(spool.path).text);
        return i;
    }
    if (taps->capture_count == MAX_CAPTURE_FILES)
        return reader_fail(reader, place, "a spec captures to at most %d files", MAX_CAPTURE_FILES);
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
    if (spool->keeps_by_default)
        fprintf(plan, ", keeping %llu bytes", spool->keep * spool->rotate_bytes);
    else if (spool->keep)
        fprintf(plan, ", keeping %u", spool->keep);
}

void describe_audit(const struct taps_spec *taps, FILE *plan) {
    if (!taps->audit_events)
        return;
    fputs(taps->audit_format == AUDIT_FORMAT_EVE ? "audit, as EVE:" : "audit:", plan);
    fputs(taps->audit_actions ? " hits of" : "", plan);
    for (u32 action = 0; action <= ACTION_COUNT; action++)
        if (taps->audit_actions >> action & 1)
            fprintf(plan, " %s%s", action_names[action],
                    taps->audit_actions >> action > 1 ? "," : " rules");
    fputs(taps->audit_actions && taps->audit_events >> AUDIT_DROP ? ", and" : "", plan);
    for (u32 event = AUDIT_DROP; event < AUDIT_EVENT_COUNT; event++)
        if (audit_has(taps, event))
            fprintf(plan, " %s%s", audit_event_names[event],
                    taps->audit_events >> event > 1 ? "," : " events");
    describe_spool(&taps->audit, plan);
    fprintf(plan, ", at most %u line%s a second\n", taps->audit_rate, plural(taps->audit_rate));
}
