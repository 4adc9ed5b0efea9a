// What the host can see of the workers' health.
#include "daemon/engine/internal.h"

struct silence engine_check_heartbeats(struct engine *engine) {
    const u64 longest_step_ns = 25 * NS_PER_MS;
    struct silence silence = {0};
    u64 now = monotonic_ns();
    u64 step = now - engine->heartbeats_checked_ns;
    engine->heartbeats_checked_ns = now;
    for (u32 i = 0; i < engine->config_count; i++) {
        const struct worker_link *link = engine->configs[i].link;
        struct heartbeat *heartbeat = &engine->heartbeats[i];
        u32 beats = sys_load(&link->beats);
        if (beats != heartbeat->beats || sys_load(&link->state) != WORKER_RUNNING)
            *heartbeat = (struct heartbeat){.beats = beats};
        else
            heartbeat->silent_ns += step < longest_step_ns ? step : longest_step_ns;
        if (heartbeat->silent_ns > silence.any_ns)
            silence.any_ns = heartbeat->silent_ns;
        if (i < engine->gpu.count) // the GPU's workers come first
            silence.gpu_ns = silence.any_ns;
    }
    return silence;
}

static void add_words(u64 *totals, const u64 *words, u32 count) {
    for (u32 i = 0; i < count; i++)
        totals[i] += sys_load_u64(&words[i]);
}

struct worker_stats engine_worker_stats(const struct engine *engine, u32 worker) {
    struct worker_stats total = engine->earlier_stats[worker];
    memset(total.waiting, 0, sizeof total.waiting);
    for (u32 i = worker; i < engine->config_count; i += engine->queue_map->worker_count) {
        const struct worker_stats *stats = &engine->configs[i].link->worker_stats;
        add_words(total.latency, stats->latency, LATENCY_PARTS);
        add_words(total.received, stats->received, MAX_WORKER_QUEUES);
        add_words(total.waiting, stats->waiting, MAX_WORKER_QUEUES);
    }
    return total;
}
