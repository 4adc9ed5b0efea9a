#include "tools/bench/generated.h"

#include <string.h>

void generated_add(struct generated *total, const struct generated *lap, u64 laps) {
    total->flows += laps * lap->flows;
    total->frames += laps * lap->frames;
    total->bytes += laps * lap->bytes;
    total->payload_bytes += laps * lap->payload_bytes;
    total->requests += laps * lap->requests;
    total->hellos += laps * lap->hellos;
    total->split_heads += laps * lap->split_heads;
    for (u32 i = 0; i < VIOLATION_END; i++) {
        total->blocked[i].messages += laps * lap->blocked[i].messages;
        total->blocked[i].frames += laps * lap->blocked[i].frames;
        total->blocked[i].unsearched_bytes += laps * lap->blocked[i].unsearched_bytes;
    }
}

struct count {
    bool exists;
    u64 value;
};

static bool has_label(const struct sample *sample, const char *label) {
    for (u32 i = 0; i < MAX_LABELS; i++)
        if (sample->labels[i] && strcmp(sample->labels[i], label) == 0)
            return true;
    return false;
}

// The sum of a metric's samples, or of those with `label`.
static struct count count_of(const struct snapshot *snapshot, const char *metric,
                             const char *label) {
    const struct sample *samples = snapshot->samples.data;
    struct count count = {false, 0};
    for (size_t i = 0; i < VECTOR_COUNT(&snapshot->samples, struct sample); i++)
        if (strcmp(samples[i].metric->name, metric) == 0 &&
            (!label || has_label(&samples[i], label)))
            count = (struct count){true, count.value + samples[i].value};
    return count;
}

bool generated_agrees(const struct generated *generated, const struct snapshot *snapshot,
                      struct error *error) {
    struct count requests = count_of(snapshot, "http_requests_total", NULL);
    struct count hellos = count_of(snapshot, "tls_hellos_total", NULL);
    struct count searched = count_of(snapshot, "content_searched_bytes_total", NULL);
    const bool filtered[VIOLATION_END] = {[BY_PATH] = requests.exists,
                                          [BY_HOST] = requests.exists,
                                          [BY_SERVER_NAME] = hellos.exists,
                                          [BY_CONTENT] = searched.exists};
    struct blocked_counts blocked = {0};
    for (u32 i = 0; i < VIOLATION_END; i++) {
        blocked.messages += filtered[i] * generated->blocked[i].messages;
        blocked.frames += filtered[i] * generated->blocked[i].frames;
        blocked.unsearched_bytes += filtered[i] * generated->blocked[i].unsearched_bytes;
    }
    const struct {
        const char *what;
        struct count count;
        u64 expected;
    } checks[] = {
        {"packets", {true, snapshot_received(snapshot)}, generated->frames},
        {"bytes",
         {true, count_of(snapshot, "port_received_bytes_total", NULL).value},
         generated->bytes},
        {"good TCP checksums", count_of(snapshot, "l4_checksums_total", "good"), generated->frames},
        {"requests", requests, generated->requests},
        {"ClientHellos", hellos, generated->hellos},
        {"blocked messages",
         {true, count_of(snapshot, "drops_total", "rule").value},
         blocked.messages},
        {"dropped packets", {true, snapshot_verdicts(snapshot, VERDICT_DROP)}, blocked.frames},
        {"forwarded packets",
         {true, snapshot_verdicts(snapshot, VERDICT_FORWARD)},
         generated->frames - blocked.frames},
        {"searched bytes", searched, generated->payload_bytes - blocked.unsearched_bytes},
    };
    for (size_t i = 0; i < COUNT_OF(checks); i++)
        if (checks[i].count.exists && checks[i].count.value != checks[i].expected)
            return fail(error, "%llu %s were counted, and %llu generated", checks[i].count.value,
                        checks[i].what, checks[i].expected);
    return true;
}
