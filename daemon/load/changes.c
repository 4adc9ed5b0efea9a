#include "daemon/load/changes.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/engine/engine.h"

static bool needs_restart(struct error *error, const char *change) {
    return fail(error, "%s, which needs a restart", change);
}

static bool check_engine(const struct spec *running, const struct spec *next, struct error *error) {
    const struct device_request *a = &running->device;
    const struct device_request *b = &next->device;
    if (a->kind != b->kind || a->numbered != b->numbered || a->number != b->number)
        return needs_restart(error, "engine.device has changed");
    if (a->layout.kind != b->layout.kind)
        return needs_restart(error, "engine.layout has changed");
    if (a->layout.processors != b->layout.processors)
        return needs_restart(error, "engine.processors has changed");
    return running->flows == next->flows || needs_restart(error, "engine.flows has changed");
}

// The first key of `a` that `b` lacks, or has another value for.
static const char *differing_key(const struct port_spec *a, const struct port_spec *b) {
    for (const struct setting *own = a->settings; own->key; own++) {
        const struct setting *other = b->settings;
        while (other->key && strcmp(other->key, own->key) != 0)
            other++;
        if (!other->key || strcmp(other->value, own->value) != 0)
            return own->key;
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
        if (strcmp(a->pipeline, b->pipeline) != 0 || a->port != b->port || a->limit != b->limit)
            return fail(error,
                        "scheduled pipeline '%s' has another name, place, 'to' or 'limit', which "
                        "needs a restart",
                        a->pipeline);
    }
    return true;
}

bool spec_may_replace(const struct spec *running, const struct spec *next, struct error *error) {
    for (u32 i = 0; i < running->port_count; i++)
        if (spec_find_port(next, running->ports[i].name, error) < 0)
            return fail(error, "port '%s' is gone, which needs a restart", running->ports[i].name);
    for (u32 i = 0; i < next->port_count; i++)
        if (!check_port(running, next, i, error))
            return false;
    const char *change = taps_spec_difference(&running->taps, &next->taps);
    if (change)
        return needs_restart(error, change);
    return check_schedules(running, next, error) && check_engine(running, next, error);
}

static int compare_names(const void *left, const void *right) {
    const struct sample *a = *(const struct sample *const *)left;
    const struct sample *b = *(const struct sample *const *)right;
    int order = strcmp(a->metric->name, b->metric->name);
    for (u32 i = 0; !order && i < MAX_LABELS; i++)
        order = strcmp(a->labels[i] ? a->labels[i] : "", b->labels[i] ? b->labels[i] : "");
    return order ? order : (a->part > b->part) - (a->part < b->part);
}

u32 *spec_counter_heirs(const struct spec *running, const struct spec *next) {
    u32 count = next->program->counter_count;
    struct vector order = {0};
    const struct sample **sorted =
        (const struct sample **)vector_extend(&order, count * sizeof *sorted);
    for (u32 i = 0; i < count; i++)
        sorted[i] = &next->counters[i];
    qsort((void *)sorted, count, sizeof *sorted, compare_names);

    u32 *heirs = allocate(running->program->counter_count, sizeof *heirs);
    for (u32 i = 0; i < running->program->counter_count; i++) {
        const struct sample *old = &running->counters[i];
        const struct sample **heir = (const struct sample **)bsearch(
            (void *)&old, (void *)sorted, count, sizeof *sorted, compare_names);
        heirs[i] = heir ? (u32)(*heir - next->counters) : NO_HEIR;
    }
    vector_free(&order);
    return heirs;
}
