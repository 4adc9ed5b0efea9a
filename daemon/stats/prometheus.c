// The Prometheus text format, version 0.0.4.
#include <stdlib.h>

#include "daemon/stats/snapshot.h"

static void print_heading(const struct metric *metric, FILE *out) {
    fprintf(out, "# HELP gpuwire_%s %s\n# TYPE gpuwire_%s %s\n", metric->name, metric->help,
            metric->name, metric->gauge ? "gauge" : "counter");
}

static void print_sample(const struct sample *sample, FILE *out) {
    const struct metric *metric = sample->metric;
    fprintf(out, "gpuwire_%s", metric->name);
    for (u32 i = 0; i < MAX_LABELS && metric->labels[i]; i++) {
        fprintf(out, "%c%s=\"", i ? ',' : '{', metric->labels[i]);
        for (const char *at = sample->labels[i]; *at; at++) { // names hold no line breaks
            if (*at == '"' || *at == '\\')
                fputc('\\', out);
            fputc(*at, out);
        }
        fputc('"', out);
    }
    fprintf(out, metric->gauge ? "%s %lld\n" : "%s %llu\n", metric->labels[0] ? "}" : "",
            sample->value);
}

void snapshot_print_prometheus(const struct snapshot *snapshot, FILE *out) {
    static const struct metric workers = {"engine_workers",
                                          "Workers, and the device that they run on.",
                                          .labels = {"device", "name"}, .gauge = true};
    print_heading(&workers, out);
    print_sample(&(struct sample){&workers,
                                  {device_kind_name(snapshot->device), snapshot->device->name},
                                  snapshot->workers},
                 out);

    // The samples of a metric must stand together.
    const struct sample *samples = snapshot->samples.data;
    size_t count = VECTOR_COUNT(&snapshot->samples, struct sample);
    bool *printed = allocate(count, sizeof *printed);
    for (size_t first = 0; first < count; first++) {
        if (printed[first])
            continue;
        print_heading(samples[first].metric, out);
        for (size_t i = first; i < count; i++) {
            if (samples[i].metric == samples[first].metric) {
                print_sample(&samples[i], out);
                printed[i] = true;
            }
        }
    }
    free(printed);
}
