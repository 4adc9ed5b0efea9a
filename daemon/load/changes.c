#include "daemon/load/changes.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/compile/stages/schedule.h"
#include "daemon/engine/engine.h"
#include "daemon/load/ports.h"

static bool needs_restart(struct error *error, const char *change) {
    return fail(error, "%s, which needs a restart", change);
}

// A port's values are scalars, or lists of them. `b` may be NULL.
static bool written_alike(const struct node *a, const struct node *b) {
    bool alike =
        b && a->count == b->count && strcmp(a->text ? a->text : "", b->text ? b->text : "") == 0;
    for (u32 i = 0; alike && i < a->count; i++)
        alike = written_alike(a->items[i], b->items[i]);
    return alike;
}

// The first key of `a` that needs a restart and that `b` lacks or has another value for. A driver's
// own keys all need one.
static const char *differing_key(const struct port_spec *a, const struct port_spec *b) {
    for (u32 i = 0; i < a->node->count; i++) {
        const char *key = a->node->keys[i]->text;
        const struct config_option *common = option_find(port_options, key);
        if ((!common || common->needs_restart) &&
            !written_alike(a->node->items[i], node_get(b->node, key)))
            return key;
    }
    return NULL;
}

static bool check_port(const struct spec *running, const struct spec *next, u32 index,
                       struct error *error) {
    const struct port_spec *port = &next->ports[index];
    int old_index = spec_find_port(running, port->name, error);
    if (old_index < 0)
        return fail(error, "port '%s' is new, which needs a restart", port->name);
    if ((u32)old_index != index)
        return fail(error, "port '%s' has moved among the ports, which needs a restart",
                    port->name);
    const char *key = differing_key(port, &running->ports[index]);
    key = key ? key : differing_key(&running->ports[index], port);
    return !key ||
           fail(error, "'%s' of port '%s' has changed, which needs a restart", key, port->name);
}

static bool check_schedules(const struct spec *running, const struct spec *next,
                            struct error *error) {
    if (running->schedule_count != next->schedule_count)
        return needs_restart(error, "the number of schedules has changed");
    for (u32 i = 0; i < next->schedule_count; i++) {
        const struct schedule_spec *a = &running->schedules[i];
        const struct schedule_spec *b = &next->schedules[i];
        if (strcmp(a->pipeline, b->pipeline) != 0 || a->port != b->port ||
            options_changed(schedule_spec_options, a, b))
            return fail(error,
                        "scheduled pipeline '%s' has another name, place, 'to' or 'limit', which "
                        "needs a restart",
                        a->pipeline);
    }
    return true;
}

static bool check_taps(const struct taps_spec *a, const struct taps_spec *b, struct error *error) {
    bool same = a->capture_count == b->capture_count;
    for (u32 i = 0; same && i < a->capture_count; i++)
        same = !options_changed(spool_options, &a->captures[i], &b->captures[i]);
    if (!same)
        return needs_restart(error,
                             "the capture files, their order or their rotation have changed");
    if (options_changed(audit_options, a, b) ||
        (a->audit_actions && options_changed(spool_options, &a->audit, &b->audit)))
        return needs_restart(error, "audit has changed");
    return true;
}

bool spec_may_replace(const struct spec *running, const struct spec *next, struct error *error) {
    for (u32 i = 0; i < running->port_count; i++)
        if (spec_find_port(next, running->ports[i].name, error) < 0)
            return fail(error, "port '%s' is gone, which needs a restart", running->ports[i].name);
    for (u32 i = 0; i < next->port_count; i++)
        if (!check_port(running, next, i, error))
            return false;
    if (!check_taps(&running->taps, &next->taps, error) || !check_schedules(running, next, error))
        return false;
    const char *key = options_changed(engine_options, running, next);
    return !key || fail(error, "engine.%s has changed, which needs a restart", key);
}

static int compare_names(const void *left, const void *right) {
    const struct sample *a = *(const struct sample *const *)left;
    const struct sample *b = *(const struct sample *const *)right;
    int order = strcmp(a->metric->name, b->metric->name);
    for (u32 i = 0; !order && i < MAX_LABELS; i++)
        order = strcmp(a->labels[i] ? a->labels[i] : "", b->labels[i] ? b->labels[i] : "");
    return order ? order : (a->part > b->part) - (a->part < b->part);
}

u32 *spec_counter_successors(const struct spec *running, const struct spec *next) {
    u32 count = next->program->counter_count;
    struct vector order = {0};
    const struct sample **sorted =
        (const struct sample **)vector_extend(&order, count * sizeof *sorted);
    for (u32 i = 0; i < count; i++)
        sorted[i] = &next->counters[i];
    qsort((void *)sorted, count, sizeof *sorted, compare_names);

    u32 *successors = allocate(running->program->counter_count, sizeof *successors);
    for (u32 i = 0; i < running->program->counter_count; i++) {
        const struct sample *old = &running->counters[i];
        const struct sample **successor = (const struct sample **)bsearch(
            (void *)&old, (void *)sorted, count, sizeof *sorted, compare_names);
        successors[i] = successor ? (u32)(*successor - next->counters) : NO_SUCCESSOR;
    }
    vector_free(&order);
    return successors;
}
