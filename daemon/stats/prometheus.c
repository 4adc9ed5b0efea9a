// The Prometheus text format, version 0.0.4.
#include <stdlib.h>

#include "daemon/stats/snapshot.h"

static void print_heading(const struct metric *metric, FILE *out) {
    const char *type = metric->gauge ? "gauge" : "counter";
    fprintf(out, "# HELP gpuwire_%s %s\n# TYPE gpuwire_%s %s\n", metric->name, metric->help,
            metric->name, metric->bounds ? "histogram" : type);
}

// Prints the name and the labels, up to the value. `bound` may be NULL.
static void print_series(const struct sample *sample, const char *suffix, const char *bound,
                         FILE *out) {
    const struct metric *metric = sample->metric;
    u32 count = 0;
    fprintf(out, "gpuwire_%s%s", metric->name, suffix);
    for (; count < MAX_LABELS && metric->labels[count]; count++) {
        fprintf(out, "%c%s=\"", count ? ',' : '{', metric->labels[count]);
        for (const char *at = sample->labels[count]; *at; at++) { // names hold no line breaks
            if (*at == '"' || *at == '\\')
                fputc('\\', out);
            fputc(*at, out);
        }
        fputc('"', out);
    }
    if (bound)
        fprintf(out, "%cle=\"%s\"", count++ ? ',' : '{', bound);
    fputs(count ? "} " : " ", out);
}

static void print_histogram(const struct sample *parts, FILE *out) {
    const u64 *bounds = parts->metric->bounds;
    u32 buckets = histogram_parts(parts->metric) - 1;
    u64 count = 0;
    for (u32 i = 0; i < buckets; i++) {
        char bound[32] = "+Inf";
        if (bounds[i])
            snprintf(bound, sizeof bound, "%g", (double)bounds[i] / 1e9);
        count += parts[i].value;
        print_series(parts, "_bucket", bound, out);
        fprintf(out, "%llu\n", count);
    }
    print_series(parts, "_sum", NULL, out);
    fprintf(out, "%.9f\n", (double)parts[buckets].value / 1e9);
    print_series(parts, "_count", NULL, out);
    fprintf(out, "%llu\n", count);
}

static void print_sample(const struct sample *sample, FILE *out) {
    if (!sample->metric->bounds) {
        print_series(sample, "", NULL, out);
        fprintf(out, sample->metric->gauge ? "%lld\n" : "%llu\n", sample->value);
    } else if (!sample->part) {
        print_histogram(sample, out);
    }
}

bool snapshot_print_prometheus(const struct snapshot *snapshot, FILE *out) {
    static const struct metric workers = {.name = "engine_workers",
                                          .help = "Workers, and the device that they run on.",
                                          .labels = {"device", "name"},
                                          .gauge = true};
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
    return !ferror(out);
}
