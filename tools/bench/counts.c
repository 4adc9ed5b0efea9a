// Checks an engine's counters against the rings, against the CPU engine's for the same frames, and
// against what the frames were generated to give.
#include <string.h>

#include "lib/threads.h"
#include "tools/bench/bench.h"

static u64 *allocate_counts(struct bench *bench, size_t queues) {
    u32 counters = bench->request->spec->program->counter_count;
    return arena_allocate(&bench->arena, queues * counters * sizeof(u64));
}

// Reads every worker's counters, and returns whether any has changed.
static bool read_counts(const struct bench *bench, const struct engine *engine, u64 *into) {
    u32 counters = bench->request->spec->program->counter_count;
    bool changed = false;
    for (u32 i = 0; i < engine_worker_count(engine) * counters; i++) {
        u64 count = engine_worker_count_of(engine, i / counters, i % counters);
        changed |= count != into[i];
        into[i] = count;
    }
    return changed;
}

static bool count_on_cpu(const struct bench *bench, u32 laps, u64 *into, struct error *error) {
    struct load sample = bench->load;
    sample.queue_count = sample.queue_map.worker_count = bench->reference_queues;
    sample.thread_count = min_u32(sample.thread_count, sample.queue_count);
    struct device cpu;
    if (!device_choose((struct device_request){.kind = DEVICE_CPU}, &cpu, error))
        return false;
    struct engine *engine =
        engine_start(&cpu, bench->request->spec->program, &sample.queue_map, error);
    struct consumers *consumers = engine ? bench_free_blocks(bench, engine, error) : NULL;
    bool ok = consumers;
    for (u32 lap = 0; ok && lap < laps; lap++)
        ok = load_run(&sample, engine, &(struct trial){.pace = PACE_LAP}, error);
    if (engine)
        engine_stop(engine);
    consumers_stop(consumers);
    if (ok) {
        read_counts(bench, engine, into);
        ok = engine_check(engine, error);
    }
    engine_free(engine);
    for (u32 i = 0; i < sample.queue_count; i++)
        sample.queues[i].offered = sample.queues[i].sent = sample.queues[i].returned = 0;
    return ok;
}

// The CPU engine would take far longer over all generated frames than a GPU's trials do, so it
// takes the first queues. A capture's flows are on every queue, and stages may repair its frames.
bool counts_take_reference(struct bench *bench, struct error *error) {
    enum { MAX_FRAMES = 128000 };
    const struct load *load = &bench->load;
    bool captured = load->model->frames.length;
    u32 queues = bench->reference_queues =
        captured ? load->queue_count
                 : min_u32(load->queue_count, MAX_FRAMES / load->queues[0].traffic.count);
    if (!queues)
        return true;
    u64 *warm = bench->reference_warm = allocate_counts(bench, queues);
    u64 *lap = bench->reference_lap = allocate_counts(bench, queues);
    bool ok = (!captured || count_on_cpu(bench, 1, lap, error)) &&
              count_on_cpu(bench, WARM_LAPS, warm, error) &&
              count_on_cpu(bench, WARM_LAPS + 1, lap, error);
    for (u32 i = 0; i < queues * bench->request->spec->program->counter_count; i++)
        lap[i] -= warm[i];
    // What exceeds a rate depends on the pace, and so does which connection gives way to another.
    const struct program *program = bench->request->spec->program;
    if (program->rate_count || program->connection_counters)
        bench->reference_queues = 0;
    return ok;
}

static bool queue_agrees_with_rings(const struct bench *bench, u32 index, struct error *error) {
    const struct load_queue *queue = &bench->load.queues[index];
    u32 port_counters = bench->request->spec->program->ports[bench->load.port].counters;
    u64 received = engine_worker_count_of(bench->engine, index, port_counters + PORT_RECEIVED);
    u64 forwarded =
        engine_worker_count_of(bench->engine, index, COUNTER_VERDICTS + VERDICT_FORWARD - 1);
    return (received == queue->offered && forwarded == queue->sent) ||
           fail(error, "queue %u took %llu frames and sent %llu, but counted %llu and %llu", index,
                queue->offered, queue->sent, received, forwarded);
}

// Workers publish every millisecond or so, and not all counters at once.
bool counts_take_warm(struct bench *bench, struct error *error) {
    enum { QUIET_MS = 50, TRIES = 200 };
    bench->warm = allocate_counts(bench, bench->load.queue_count);
    for (u32 try = 0; try < TRIES && engine_check(bench->engine, error); try++) {
        sleep_ns(QUIET_MS * NS_PER_MS);
        bool settled = !read_counts(bench, bench->engine, bench->warm) ||
                       fail(error, "they go on changing while nothing is offered");
        for (u32 i = 0; settled && i < bench->load.queue_count; i++)
            settled = queue_agrees_with_rings(bench, i, error);
        if (settled)
            return true;
    }
    return engine_check(bench->engine, error) && fail_within(error, "the counts are wrong");
}

static bool queue_agrees_with_reference(const struct bench *bench, u32 index, u64 laps,
                                        struct error *error) {
    const struct program *program = bench->request->spec->program;
    for (u32 i = 0; i < program->counter_count; i++) {
        size_t at = (size_t)index * program->counter_count + i;
        u64 counted = engine_worker_count_of(bench->engine, index, i);
        u64 expected = bench->reference_warm[at] + laps * bench->reference_lap[at];
        const struct sample *name = &bench->request->spec->counters[i];
        if (counted != expected)
            return fail(error, "queue %u counted %llu for %s %s, where %llu laps should give %llu",
                        index, counted, name->metric->name, name->labels[0], laps + WARM_LAPS,
                        expected);
    }
    return true;
}

struct count {
    bool exists;
    u64 value;
};

// The sum of a metric's samples, or of those with `label`.
static struct count count_of(const struct snapshot *snapshot, const char *metric,
                             const char *label) {
    const struct sample *samples = snapshot->samples.data;
    struct count count = {0};
    for (size_t i = 0; i < VECTOR_COUNT(&snapshot->samples, struct sample); i++) {
        bool labelled = !label;
        for (u32 l = 0; !labelled && l < MAX_LABELS; l++)
            labelled = samples[i].labels[l] && strcmp(samples[i].labels[l], label) == 0;
        if (labelled && strcmp(samples[i].metric->name, metric) == 0)
            count = (struct count){true, count.value + samples[i].value};
    }
    return count;
}

// Each filter that the spec has must have seen all of its kind, and blocked what was meant for it
// and nothing else. That holds only for the rules of the benchmark's own specs.
static bool agrees_with_generated(const struct generated *generated,
                                  const struct snapshot *snapshot, struct error *error) {
    struct count requests = count_of(snapshot, "http_requests_total", NULL);
    struct count hellos = count_of(snapshot, "tls_hellos_total", NULL);
    struct count queries = count_of(snapshot, "dns_queries_total", NULL);
    struct count searched = count_of(snapshot, "content_searched_bytes_total", NULL);
    const bool filtered[VIOLATION_END] = {[BY_PATH] = requests.exists,
                                          [BY_HOST] = requests.exists,
                                          [BY_SERVER_NAME] = hellos.exists,
                                          [BY_CONTENT] = searched.exists,
                                          [BY_QUERY] = queries.exists};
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
        {"good TCP or UDP checksums", count_of(snapshot, "l4_checksums_total", "good"),
         generated->frames},
        {"requests", requests, generated->requests},
        {"ClientHellos", hellos, generated->hellos},
        {"DNS queries", queries, generated->queries},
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

static void add_laps(struct generated *total, const struct generated *lap, u64 laps) {
    for (size_t i = 0; i < sizeof *total / sizeof(u64); i++)
        ((u64 *)total)[i] += laps * ((const u64 *)lap)[i];
}

bool counts_verify(struct bench *bench, struct error *error) {
    const struct program *program = bench->request->spec->program;
    struct snapshot snapshot = snapshot_take(bench->request->spec, bench->engine, NULL);
    bool ok = true;
    for (u32 i = 0; ok && i < bench->load.queue_count; i++) {
        const struct load_queue *queue = &bench->load.queues[i];
        u64 laps = queue->offered / queue->traffic.count - WARM_LAPS;
        ok = (i >= bench->reference_queues || queue_agrees_with_reference(bench, i, laps, error)) &&
             queue_agrees_with_rings(bench, i, error);
        bench->packets += laps * queue->traffic.count;
        add_laps(&bench->generated, &queue->traffic.generated, laps);
        snapshot_subtract(&snapshot, program, bench->warm + (size_t)i * program->counter_count);
    }
    bench->as_generated = agrees_with_generated(&bench->generated, &snapshot, &bench->difference);
    bench->stats = snapshot_json(&snapshot);
    snapshot_free(&snapshot);
    return ok || fail_within(error, "the counts are wrong");
}
