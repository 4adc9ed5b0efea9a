#include "daemon/observe/audit.h"

#include <stdlib.h>

#include "daemon/observe/event_json.h"

static int compare_rules(const void *left, const void *right) {
    const struct rule_hit *a = left;
    const struct rule_hit *b = right;
    return a->stage != b->stage ? a->stage - b->stage : a->rule - b->rule;
}

static void log_hits(struct audit *audit, const struct tap_record *record, struct rule_hit hit,
                     u32 hits) {
    const struct spec *spec = audit->specs.find(audit->specs.context, record->head->generation);
    char *line;
    size_t length;
    FILE *out = spec ? open_memstream(&line, &length) : NULL;
    if (!out) {
        audit->stats->reloaded += hits;
        return;
    }
    print_audit_line(spec, &record->noted, hit, hits, out);
    fclose(out);
    spool_add(audit->file, line, length, hits);
    free(line);
}

// A line lists all the packet's requests, so a line for each hit would let a packet full of them
// flood the log.
static void take_record(void *context, const struct tap_record *record) {
    struct vector found = {0};
    FOR_EACH_NOTE (&record->noted, note, NOTE_RULE_HIT) {
        struct rule_hit hit = note_hit(note);
        if (hit.audited)
            vector_append(&found, &hit, sizeof hit);
    }
    struct rule_hit *hits = found.data;
    size_t count = VECTOR_COUNT(&found, struct rule_hit);
    if (count)
        qsort(hits, count, sizeof *hits, compare_rules);
    for (size_t first = 0, end = 1; end <= count; end++) {
        if (end < count && compare_rules(&hits[first], &hits[end]) == 0)
            continue;
        log_hits(context, record, hits[first], end - first);
        first = end;
    }
    vector_free(&found);
}

bool audit_serve(struct audit *audit, u32 enough) {
    return tap_read(audit->reader, enough, take_record, audit) >= enough;
}
