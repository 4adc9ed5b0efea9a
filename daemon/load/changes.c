// How one spec differs from the one that is running.
#include <stdlib.h>
#include <string.h>

#include "daemon/engine/engine.h"
#include "daemon/load/load.h"
#include "daemon/ports/driver.h"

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

// Each of the checks fails with the change that it finds.
static bool check_ports(const struct spec *running, const struct spec *next, struct error *error) {
    for (u32 i = 0; i < running->port_count; i++)
        if (spec_find_port(next, running->ports[i].name, error) < 0)
            return fail(error, "port '%s' is gone", running->ports[i].name);
    for (int i = 0; i < (int)next->port_count; i++) {
        const struct port_spec *port = &next->ports[i];
        int old_index = spec_find_port(running, port->name, error);
        if (old_index != i)
            return fail(error, "port '%s' %s", port->name,
                        old_index < 0 ? "is new" : "has moved among the ports");
        const char *key = differing_key(port, &running->ports[i]);
        key = key ? key : differing_key(&running->ports[i], port);
        if (key)
            return fail(error, "'%s' of port '%s' has changed", key, port->name);
    }
    return true;
}

static bool check_schedules(const struct spec *running, const struct spec *next,
                            struct error *error) {
    if (running->schedule_count != next->schedule_count)
        return fail(error, "the number of schedules has changed");
    for (u32 i = 0; i < next->schedule_count; i++) {
        const struct schedule_spec *a = &running->schedules[i];
        const struct schedule_spec *b = &next->schedules[i];
        if (strcmp(a->pipeline, b->pipeline) != 0 || a->port != b->port ||
            options_changed(schedule_spec_options, a, b))
            return fail(error, "scheduled pipeline '%s' has another name, place, 'to' or 'limit'",
                        a->pipeline);
    }
    return true;
}

static bool check_taps(const struct taps_spec *a, const struct taps_spec *b, struct error *error) {
    bool same = a->capture_count == b->capture_count;
    for (u32 i = 0; same && i < a->capture_count; i++)
        same = !options_changed(spool_options, &a->captures[i], &b->captures[i]);
    if (!same)
        return fail(error, "the capture files, their order or their rotation have changed");
    if (options_changed(audit_options, a, b) ||
        (a->audit_events && options_changed(spool_options, &a->audit, &b->audit)))
        return fail(error, "audit has changed");
    return true;
}

// Consumers have the rings mapped, and the stages' state is laid out for them.
static bool check_block_rings(const struct program *running, const struct program *next,
                              struct error *error) {
    if (running->block_ring_count != next->block_ring_count)
        return fail(error, "the number of tensors has changed");
    for (u32 i = 0; i < next->block_ring_count; i++)
        if (memcmp((const u8 *)program_block_shape(running, i), program_block_shape(next, i),
                   sizeof(struct block_shape)) != 0)
            return fail(error, "tensor '%s' has other options, or another place among the tensors",
                        program_block_shape(running, i)->name);
    return true;
}

// The process that applies on_stop knows only the first spec.
static bool check_bypass(const struct spec *running, const struct spec *next, struct error *error) {
    for (u32 i = 0; running->on_stop == STOP_BYPASS && i < next->port_count; i++)
        if (running->ports[i].forwards_to != next->ports[i].forwards_to)
            return fail(error, "the bypass of port '%s' would change", next->ports[i].name);
    return true;
}

static bool has_only_xdp_ports(const struct spec *spec) {
    for (u32 i = 0; i < spec->port_count; i++)
        if (spec->ports[i].driver != &xdp_driver)
            return false;
    return true;
}

bool spec_may_replace(const struct spec *running, const struct spec *next, struct error *error) {
    const char *key = options_changed(engine_options, running, next);
    struct error change;
    bool same_ports = check_ports(running, next, &change);
    bool same = same_ports && check_bypass(running, next, &change) &&
                check_taps(&running->taps, &next->taps, &change) &&
                check_schedules(running, next, &change) &&
                check_block_rings(running->program, next->program, &change) &&
                (!key || fail(&change, "engine.%s has changed", key));
    return same || fail(error, "%s, which needs a restart%s", change.text,
                        same_ports && has_only_xdp_ports(next) ? ", or 'gpuwire upgrade'" : "");
}

static int compare_names(const void *left, const void *right) {
    const struct sample *a = left;
    const struct sample *b = right;
    int order = strcmp(a->metric->name, b->metric->name);
    for (u32 i = 0; !order && i < MAX_LABELS; i++)
        order = strcmp(a->labels[i] ? a->labels[i] : "", b->labels[i] ? b->labels[i] : "");
    return order ? order : (a->part > b->part) - (a->part < b->part);
}

u32 *spec_counter_successors(const struct spec *running, const struct spec *next) {
    u32 count = next->program->counter_count;
    struct vector copy = {0};
    vector_append(&copy, next->counters, count * sizeof *next->counters);
    struct sample *sorted = copy.data;
    for (u32 i = 0; i < count; i++)
        sorted[i].value = i; // its index before the sort
    qsort(sorted, count, sizeof *sorted, compare_names);

    u32 *successors = allocate(running->program->counter_count, sizeof *successors);
    for (u32 i = 0; i < running->program->counter_count; i++) {
        const struct sample *successor =
            bsearch(&running->counters[i], sorted, count, sizeof *sorted, compare_names);
        successors[i] = successor ? (u32)successor->value : NO_SUCCESSOR;
    }
    vector_free(&copy);
    return successors;
}
