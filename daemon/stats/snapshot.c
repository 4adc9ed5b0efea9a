#include "daemon/stats/snapshot.h"

#include <string.h>

#include "daemon/ports/driver.h"

static const struct metric received_metric = {.name = "received_packets_total",
                                              .help = "Packets received on all ports.",
                                              .json_path = "packets/received"};

enum { RECEIVED_SAMPLE, FIRST_COUNTER_SAMPLE };

static u64 *counter(const struct snapshot *snapshot, u32 index) {
    return &((struct sample *)snapshot->samples.data)[FIRST_COUNTER_SAMPLE + index].value;
}

static void add_driver_counts(struct snapshot *snapshot, const struct port *port) {
    struct port_bypass bypass = port->config->driver->report(port, &snapshot->samples);
    port_report_link(port, &snapshot->samples);
    if (port->recounted)
        port_report_loss(port, "failover", port->lost_in_failover, &snapshot->samples);
    u32 first = port->spec->program->ports[port->index].counters;
    *counter(snapshot, first + PORT_RECEIVED) += bypass.packets;
    *counter(snapshot, first + PORT_RECEIVED_BYTES) += bypass.bytes;
    *counter(snapshot, first + PORT_UNMATCHED) += bypass.packets;
    *counter(snapshot, COUNTER_VERDICTS + VERDICT_UNMATCHED - 1) += bypass.packets;
}

struct snapshot snapshot_take(const struct spec *spec, const struct engine *engine,
                              const struct ports *ports) {
    const struct program *program = spec->program;
    struct snapshot snapshot = {.device = engine_device(engine),
                                .workers = engine_worker_count(engine)};
    samples_add(&snapshot.samples, &received_metric, 0, NULL, NULL);
    vector_append(&snapshot.samples, spec->counters,
                  program->counter_count * sizeof(struct sample));
    for (u32 i = 0; i < program->counter_count; i++)
        *counter(&snapshot, i) = engine_count_of(engine, i);
    for (u32 i = 0; ports && i < ports->count; i++)
        if (ports->all[i].config->driver->report && ports->all[i].state)
            add_driver_counts(&snapshot, &ports->all[i]);

    struct sample *samples = snapshot.samples.data;
    for (u32 i = 0; i < spec->port_count; i++)
        samples[RECEIVED_SAMPLE].value +=
            *counter(&snapshot, program->ports[i].counters + PORT_RECEIVED);
    return snapshot;
}

void snapshot_subtract(struct snapshot *snapshot, const struct program *program,
                       const u64 *counts) {
    for (u32 i = 0; i < program->counter_count; i++)
        *counter(snapshot, i) -= counts[i];
    for (u32 verdict = 1; verdict < VERDICT_END; verdict++)
        ((struct sample *)snapshot->samples.data)[RECEIVED_SAMPLE].value -=
            counts[COUNTER_VERDICTS + verdict - 1];
}

void snapshot_free(struct snapshot *snapshot) {
    vector_free(&snapshot->samples);
    arena_free(&snapshot->arena);
}

u64 snapshot_received(const struct snapshot *snapshot) {
    return ((const struct sample *)snapshot->samples.data)[RECEIVED_SAMPLE].value;
}

u64 snapshot_verdicts(const struct snapshot *snapshot, u32 verdict) {
    return *counter(snapshot, COUNTER_VERDICTS + verdict - 1);
}

// A histogram is an object: "N" counts what took at most N ns and fits no earlier bucket.
static void insert_part(json_t *histogram, const struct sample *sample) {
    char key[32] = "sum_ns";
    if (sample->part + 2 == histogram_parts(sample->metric))
        strcpy(key, "beyond");
    else if (sample->part + 2 < histogram_parts(sample->metric))
        snprintf(key, sizeof key, "%llu", sample->metric->bounds[sample->part]);
    json_object_set_new(histogram, key, json_integer((json_int_t)sample->value));
}

static void insert_sample(json_t *object, const struct sample *sample) {
    const char *const *label = sample->labels;
    for (const char *key = sample->metric->json_path;; key++) {
        size_t length = strcspn(key, "/");
        const char *name = *key == '*' ? *label++ : key;
        size_t name_length = *key == '*' ? strlen(name) : length;
        key += length;
        if (!*key && !sample->metric->bounds) {
            json_object_setn_new(object, name, name_length,
                                 json_integer((json_int_t)sample->value));
            return;
        }
        if (!json_object_getn(object, name, name_length))
            json_object_setn_new(object, name, name_length, json_object());
        object = json_object_getn(object, name, name_length);
        if (!*key) {
            insert_part(object, sample);
            return;
        }
    }
}

json_t *snapshot_json(const struct snapshot *snapshot) {
    const struct device *device = snapshot->device;
    json_t *root =
        json_pack("{s:{s:s, s:s, s:s, s:s, s:i}}", "engine", "device", device_kind_name(device),
                  "name", device->name, "reason", device->why.text, "layout",
                  layout_names[device->layout.kind], "workers", (int)snapshot->workers);
    const struct sample *samples = snapshot->samples.data;
    for (size_t i = 0; i < VECTOR_COUNT(&snapshot->samples, struct sample); i++)
        insert_sample(root, &samples[i]);
    return root;
}
