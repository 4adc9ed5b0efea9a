#include "daemon/observe/findings.h"

#include <stdlib.h>

#include "daemon/compile/names.h"
#include "daemon/observe/listed_entries.h"
#include "gpuwire/rdma/connect.h"
#include "kernels/abi/filter.h"

static int compare_rules(const struct finding *a, const struct finding *b) {
    return a->outcome.stage != b->outcome.stage ? a->outcome.stage - b->outcome.stage
                                                : a->outcome.rule - b->outcome.rule;
}

static int compare_hits(const void *left, const void *right) {
    const struct finding *a = left;
    const struct finding *b = right;
    return compare_rules(a, b) ? compare_rules(a, b) : (a->hit > b->hit) - (a->hit < b->hit);
}

void findings_of_hits(const struct noted_event *noted, bool each_hit, struct vector *findings) {
    size_t first = VECTOR_COUNT(findings, struct finding);
    FOR_EACH_NOTE (noted, note, NOTE_RULE_HIT) {
        struct rule_hit hit = note_hit(note);
        struct finding finding = {.outcome = {.stage = hit.stage, .rule = hit.rule},
                                  .action = hit.action,
                                  .enforced = hit.enforced,
                                  .count = 1,
                                  .hit = note,
                                  .rule_id = hit.id};
        if (hit.audited)
            vector_append(findings, &finding, sizeof finding);
    }
    struct finding *all = findings->data;
    size_t end = VECTOR_COUNT(findings, struct finding);
    if (end - first < 2 || each_hit)
        return;
    qsort(all + first, end - first, sizeof *all, compare_hits);
    size_t last = first;
    for (size_t i = first + 1; i < end; i++) {
        if (compare_rules(&all[last], &all[i]) == 0)
            all[last].count++;
        else
            all[++last] = all[i];
    }
    findings->length = (last + 1) * sizeof *all;
}

static const char *cause_of(const struct noted_event *noted, struct outcome outcome) {
    const struct packet *packet = &noted->event->packet;
    if (outcome.reason == REASON_RDMA)
        return gw_rdma_result_name(packet->rdma_result);
    FOR_EACH_NOTE (noted, note, NOTE_CAUSE) {
        struct cause_note cause;
        memcpy(&cause, note + 1, sizeof cause);
        if (cause.stage == outcome.stage && cause.reason == outcome.reason)
            return (cause.table == CAUSES_SILENCE ? silence_names : cause_names)[cause.cause];
    }
    return NULL;
}

static void add_drop(const struct noted_event *noted, struct outcome outcome, bool enforced,
                     struct vector *findings) {
    struct finding finding = {.outcome = outcome,
                              .action = enforced && noted->event->packet.resets ? ACTION_RESET
                                                                                : ACTION_DROP,
                              .enforced = enforced,
                              .count = 1,
                              .cause = cause_of(noted, outcome)};
    FOR_EACH_NOTE (noted, note, NOTE_RULE_HIT)
        if (note_hit(note).stage == outcome.stage && note_hit(note).rule == outcome.rule)
            finding.hit = note;
    vector_append(findings, &finding, sizeof finding);
}

static bool has_audited_drop(const struct noted_event *noted) {
    FOR_EACH_NOTE (noted, note, NOTE_RULE_HIT) {
        struct rule_hit hit = note_hit(note);
        if (hit.audited && hit.enforced && action_drops(hit.action))
            return true;
    }
    return false;
}

void findings_of_drops(const struct noted_event *noted, bool hits_stand_for_drops,
                       struct vector *findings) {
    const struct packet *packet = &noted->event->packet;
    if (packet_would_drop_without_rule(packet))
        add_drop(noted, packet->would, false, findings);
    if (packet->outcome.verdict == VERDICT_DROP &&
        !(hits_stand_for_drops && has_audited_drop(noted)))
        add_drop(noted, packet->outcome, true, findings);
}

// A message is noted before its hits, unless it was dropped before it was whole.
static const struct note *message_of(const struct noted_event *noted, const struct note *hit) {
    const struct note *before = NULL;
    const struct note *after = NULL;
    for (const u8 *at = noted->notes; at < noted->notes_end;
         at = note_end((const struct note *)at)) {
        const struct note *note = (const struct note *)at;
        if (note->kind == NOTE_LATE_MESSAGE && after)
            return after;
        if (!note_is_message(note->kind))
            continue;
        if (after)
            break;
        *(hit && note > hit ? &after : &before) = note;
    }
    return before;
}

void finding_explain(struct finding *finding, const struct spec *spec,
                     const struct noted_event *noted) {
    struct outcome outcome = finding->outcome;
    finding->message = message_of(noted, finding->hit);
    finding->action_name = action_names[finding->action];
    if (!outcome.stage)
        return;
    const struct stage_names *names =
        &spec->pipelines[noted->event->packet.pipeline].stages[outcome.stage - 1];
    finding->stage = names->label;
    finding->rule = outcome.rule ? names->rules[outcome.rule - 1] : NULL;
    if (outcome.rule && !outcome.reason)
        finding->action_name = names->actions[outcome.rule - 1];
    if (finding->hit && names->lists)
        finding->entry = listed_entry_of(spec, names->lists[outcome.rule - 1], noted, finding);
}
