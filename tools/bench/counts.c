#include "tools/bench/counts.h"

#include <stdlib.h>

#include "daemon/base/threads.h"

static u64 *allocate_counts(const struct counts *counts, u32 queues) {
    return allocate((size_t)queues * counts->spec->program->counter_count, sizeof(u64));
}

// Reads every worker's counters, and returns whether any has changed.
static bool read_counts(const struct counts *counts, const struct engine *engine, u64 *into) {
    u32 counters = counts->spec->program->counter_count;
    bool changed = false;
    for (u32 i = 0; i < engine_worker_count(engine) * counters; i++) {
        u64 count = engine_worker_count_of(engine, i / counters, i % counters);
        changed |= count != into[i];
        into[i] = count;
    }
    return changed;
}

static bool count_on_cpu(const struct counts *counts, u32 laps, u64 *into, struct error *error) {
    struct load sample = *counts->load;
    sample.queue_count = sample.queue_map.worker_count = counts->reference_queues;
    sample.thread_count = min_u32(sample.thread_count, sample.queue_count);
    struct device cpu;
    if (!device_choose((struct device_request){.kind = DEVICE_CPU}, &cpu, error))
        return false;
    struct engine *engine = engine_start(&cpu, counts->spec->program, &sample.queue_map, error);
    bool ok = engine;
    for (u32 lap = 0; ok && lap < laps; lap++)
        ok = load_run(&sample, engine, &(struct trial){.pace = PACE_LAP}, error);
    if (ok) {
        engine_stop(engine);
        read_counts(counts, engine, into);
        ok = engine_check(engine, error);
    }
    engine_free(engine);
    for (struct load_queue *queue = sample.queues; queue < sample.queues + sample.queue_count;
         queue++)
        queue->offered = queue->sent = queue->returned = 0;
    return ok;
}

// The CPU engine would take far longer over all generated frames than a GPU's trials do, so it
// takes the first queues. A capture's flows are on every queue, and stages may repair its frames.
bool counts_take_reference(struct counts *counts, struct error *error) {
    enum { MAX_FRAMES = 128000 };
    const struct load *load = counts->load;
    bool captured = load->model->frames.length;
    u32 queues = counts->reference_queues =
        captured ? load->queue_count
                 : min_u32(load->queue_count, MAX_FRAMES / load->queues[0].traffic.count);
    if (!queues)
        return true;
    u64 *warm = counts->reference_warm = allocate_counts(counts, queues);
    u64 *lap = counts->reference_lap = allocate_counts(counts, queues);
    bool ok = (!captured || count_on_cpu(counts, 1, lap, error)) &&
              count_on_cpu(counts, WARM_LAPS, warm, error) &&
              count_on_cpu(counts, WARM_LAPS + 1, lap, error);
    for (u32 i = 0; i < queues * counts->spec->program->counter_count; i++)
        lap[i] -= warm[i];
    return ok;
}

static bool queue_agrees_with_rings(const struct counts *counts, const struct engine *engine,
                                    u32 index, struct error *error) {
    const struct load_queue *queue = &counts->load->queues[index];
    u32 port_counters = counts->spec->program->ports[counts->load->port].counters;
    u64 received = engine_worker_count_of(engine, index, port_counters + PORT_RECEIVED);
    u64 forwarded = engine_worker_count_of(engine, index, COUNTER_VERDICTS + VERDICT_FORWARD - 1);
    return (received == queue->offered && forwarded == queue->sent) ||
           fail(error, "queue %u took %llu frames and sent %llu, but counted %llu and %llu", index,
                queue->offered, queue->sent, received, forwarded);
}

// Workers publish every millisecond or so, and not all counters at once.
bool counts_take_warm(struct counts *counts, struct engine *engine, struct error *error) {
    enum { QUIET_MS = 50, TRIES = 200 };
    counts->warm = allocate_counts(counts, counts->load->queue_count);
    for (u32 try = 0; try < TRIES && engine_check(engine, error); try++) {
        sleep_ns(QUIET_MS * NS_PER_MS);
        bool settled = !read_counts(counts, engine, counts->warm) ||
                       fail(error, "they go on changing while nothing is offered");
        for (u32 i = 0; settled && i < counts->load->queue_count; i++)
            settled = queue_agrees_with_rings(counts, engine, i, error);
        if (settled)
            return true;
    }
    return engine_check(engine, error) && fail_within(error, "the counts are wrong");
}

u64 counts_laps(const struct load_queue *queue) {
    return queue->offered / queue->traffic.count - WARM_LAPS;
}

static bool queue_agrees_with_reference(const struct counts *counts, const struct engine *engine,
                                        u32 index, struct error *error) {
    const struct program *program = counts->spec->program;
    u64 laps = counts_laps(&counts->load->queues[index]);
    // What exceeds a rate depends on the pace.
    if (index >= counts->reference_queues || program->rate_count)
        return true;
    for (u32 i = 0; i < program->counter_count; i++) {
        size_t at = (size_t)index * program->counter_count + i;
        u64 counted = engine_worker_count_of(engine, index, i);
        u64 expected = counts->reference_warm[at] + laps * counts->reference_lap[at];
        const struct sample *name = &counts->spec->counters[i];
        if (counted != expected)
            return fail(error, "queue %u counted %llu for %s %s, where %llu laps should give %llu",
                        index, counted, name->metric->name, name->labels[0], laps + WARM_LAPS,
                        expected);
    }
    return true;
}

bool counts_verify(const struct counts *counts, const struct engine *engine, struct error *error) {
    for (u32 i = 0; i < counts->load->queue_count; i++)
        if (!queue_agrees_with_reference(counts, engine, i, error) ||
            !queue_agrees_with_rings(counts, engine, i, error))
            return fail_within(error, "the counts are wrong");
    return true;
}

void counts_free(struct counts *counts) {
    free(counts->warm);
    free(counts->reference_warm);
    free(counts->reference_lap);
}
