#include "daemon/supervisor/health.h"

#include "daemon/compile/names.h"
#include "daemon/config/list_copies.h"
#include "daemon/observe/consumers.h"
#include "daemon/ports/links.h"
#include "daemon/supervisor/notifier.h"
#include "daemon/supervisor/reload.h"
#include "daemon/supervisor/sets.h"
#include "daemon/supervisor/upgrade.h"
#include "kernels/abi/filter.h"
#include "lib/threads.h"

// Workers that have all polled this recently are making progress.
enum { PROGRESS_MS = 1000, FEED_INTERVAL_MS = 100, UPGRADE_PATIENCE_S = 5 };

static const char *const consequences[] = {
    [MODE_NORMAL] = "the CPU engine has taken over",
    [MODE_BYPASS] = "traffic passes unfiltered",
    [MODE_DROP] = "all traffic is dropped",
};

enum { CHECK_INTERVAL_MS = 250, SHORTAGE_SHOWN_S = 60 };

#define RAISE_FLOWS "; unless this is a flood, raise engine.flows"

static const char *const explanations[CAUSE_COUNT] = {
    [CAUSE_GAP] = "bytes lay beyond a gap that could not be bridged",
    [CAUSE_TOO_LONG] = "a head or a ClientHello was longer than max_head",
    [CAUSE_FRAGMENT] = "a TCP segment came in IP fragments",
    [CAUSE_INCOMPLETE] = "a connection ended in the middle of a head",
    [CAUSE_AMBIGUOUS] = "servers would read the bytes in different ways",
    [CAUSE_BUFFER_EXPIRED] = "its buffer had been reused after two minutes of silence",
    [CAUSE_NOT_RESTORED] = "its earlier bytes were lost in a restart or a failover",
    [CAUSE_NO_BUFFER] = "no buffer was free" RAISE_FLOWS,
    [CAUSE_BUFFER_EVICTED] = "its buffer had been taken for a newer connection" RAISE_FLOWS,
    [CAUSE_FLOW_EVICTED] = "it had been evicted from the flow table" RAISE_FLOWS,
};

// Logs the filter's new causes, and returns how often it has lacked room.
static u64 check_filter(struct undecided_watch *watch, const struct spec *spec,
                        const struct engine *engine, const struct filter *filter) {
    u64 shortages = 0;
    for (u32 cause = 0; cause < CAUSE_COUNT; cause++) {
        u64 count = engine_count_of(engine, filter->cause_counters + cause);
        const char *const *labels = spec->counters[filter->cause_counters + cause].labels;
        shortages += reason_of_cause(cause) == REASON_TABLE_FULL ? count : 0;
        if (!count || watch->logged >> cause & 1)
            continue;
        watch->logged |= 1U << cause;
        log_alarm("undecided",
                  "%s of pipeline %s could not judge a connection (%s): %s. From now on this cause "
                  "is only counted.",
                  labels[1], labels[0], cause_names[cause], explanations[cause]);
    }
    return shortages;
}

// Logs the buffer pools that have newly run out, and returns their total of evictions.
static u64 check_pools(struct undecided_watch *watch, struct flow_use use) {
    u64 evictions = 0;
    for (u32 i = 0; i < POOL_COUNT; i++) {
        evictions += use.pools[i].evictions;
        if (!use.pools[i].evictions || watch->logged_pools >> i & 1)
            continue;
        watch->logged_pools |= 1U << i;
        log_alarm("buffers_full",
                  "the %llu %s buffers have run out, so the oldest unfinished heads give "
                  "way" RAISE_FLOWS,
                  use.pools[i].capacity, pool_names[i]);
    }
    return evictions;
}

// Tells the operator when the filters cannot decide: in the log, once for each cause, and in
// /healthz while that is for want of room.
static void watch_undecided(struct undecided_watch *watch, const struct spec *spec,
                            const struct engine *engine) {
    const struct program *program = spec->program;
    u64 now_ns = monotonic_ns();
    if (now_ns - watch->checked_ns < CHECK_INTERVAL_MS * NS_PER_MS)
        return;
    watch->checked_ns = now_ns;
    u64 shortages = check_pools(watch, engine_flow_use(engine));
    for (u32 i = 0; i < spec->pipeline_count; i++) {
        const struct pipeline *pipeline = &program->pipelines[i];
        const struct stage *stages = PROGRAM_AT(program, struct stage, pipeline->stages.offset);
        for (u32 bits = pipeline->flow_stages; bits; bits &= bits - 1)
            shortages +=
                check_filter(watch, spec, engine,
                             PROGRAM_AT(program, struct filter, stages[lowest_bit(bits)].options));
    }
    if (shortages > watch->shortages)
        watch->short_until_ns = now_ns + SHORTAGE_SHOWN_S * NS_PER_S;
    watch->shortages = shortages;
}

static void feed_watchdog(void) {
    notifier_send("WATCHDOG=1");
}

static bool hand_over_to_cpu(struct daemon *daemon, struct error *error) {
    struct health *health = &daemon->health;
    reloader_settle(daemon->reloader);
    if (!device_choose((struct device_request){.kind = DEVICE_CPU}, &health->cpu, error))
        return false;
    fail(&health->cpu.why, "the GPU failed: %s", health->cause.text);

    u64 counted[MAX_PORTS];
    for (u32 i = 0; i < daemon->ports.count; i++)
        counted[i] = engine_count_of(daemon->engine,
                                     daemon->spec->program->ports[i].counters + PORT_RECEIVED);
    daemon->ports.keep_alive = feed_watchdog;
    if (!ports_recover(&daemon->ports, &health->cpu, counted, error))
        return false;
    struct engine *cpu_engine = engine_succeed(daemon->engine, daemon->spec->counters, &health->cpu,
                                               daemon->spec->on_failure, error);
    if (!cpu_engine)
        return false;
    health->failed_engine = daemon->engine;
    health->stalled = false; // /healthz may be answered before the new workers are first checked
    daemon->engine = cpu_engine;
    return consumers_move(daemon->consumers, cpu_engine,
                          "the GPU has failed, and the CPU engine has taken over; attach again",
                          error) &&
           ports_resume(&daemon->ports, error);
}

// `silent_ns` is how long ago the workers stopped.
static bool fail_over(struct daemon *daemon, u64 silent_ns, struct error *error) {
    struct health *health = &daemon->health;
    u64 stopped_ns = monotonic_ns() - silent_ns;
    upgrade_cancel(daemon->upgrade, "the GPU has failed meanwhile");
    bool ended = engine_prepare_succession(daemon->engine, error) &&
                 (engine_abandon(daemon->engine) || fail(error, "its kernel does not end"));
    u64 ended_ns = monotonic_ns();
    // A fault looks like a stall until CUDA reports it, which can take longer than the timeout.
    engine_check(daemon->engine, &health->cause);
    if (!ended || !hand_over_to_cpu(daemon, error))
        return fail_within(error, "the GPU failed (%s), and the CPU cannot take over",
                           health->cause.text);
    journal_add_field("GPUWIRE_DEVICE", "cpu");
    log_alarm(
        "failover",
        "the GPU failed: %s; %s, after a gap of %llu ms, of which %llu until the kernel had ended",
        health->cause.text, consequences[engine_mode(daemon->engine)],
        (monotonic_ns() - stopped_ns) / NS_PER_MS, (ended_ns - stopped_ns) / NS_PER_MS);
    return true;
}

bool health_watch(struct daemon *daemon, struct error *error) {
    struct health *health = &daemon->health;
    struct silence silence = engine_check_heartbeats(daemon->engine);
    bool on_gpu = engine_device(daemon->engine)->kind == DEVICE_GPU;
    if (!engine_check(daemon->engine, error)) {
        health->cause = *error;
        return on_gpu && fail_over(daemon, silence.gpu_ns, error);
    }
    // A successor that sets up its CUDA context takes turns on the GPU with the workers.
    u64 patience_ns = daemon->upgrade->successor ? UPGRADE_PATIENCE_S * NS_PER_S : 0;
    if (silence.gpu_ns > daemon->spec->stall_timeout_ns + patience_ns) {
        fail(&health->cause, "a worker made no progress for %llu ms", silence.gpu_ns / NS_PER_MS);
        return fail_over(daemon, silence.gpu_ns, error);
    }
    watch_undecided(&health->undecided, daemon->spec, daemon->engine);
    health->stalled = silence.any_ns > PROGRESS_MS * NS_PER_MS;
    if (!health->stalled && monotonic_ns() - health->fed_ns > FEED_INTERVAL_MS * NS_PER_MS) {
        feed_watchdog();
        health->fed_ns = monotonic_ns();
    }
    return true;
}

bool health_describe(const struct daemon *daemon, struct error *words) {
    const struct health *health = &daemon->health;
    enum engine_mode mode = engine_mode(daemon->engine);
    if (health->stalled)
        return fail(words, "a worker is making no progress");
    if (mode == MODE_NORMAL && !links_are_healthy(&daemon->ports, words))
        return false;
    if (health->failed_engine)
        fail(words, "degraded: the GPU failed: %s; %s", health->cause.text, consequences[mode]);
    else if (monotonic_ns() < health->undecided.short_until_ns)
        fail(words, "degraded: the flow table or its buffers have run out within the last minute");
    else if (!lists_are_current(daemon->spec, words) || !sets_are_saved(daemon->sets, words))
        fail_within(words, "degraded");
    else
        fail(words, "ok");
    return mode == MODE_NORMAL;
}

void health_report(const struct daemon *daemon, struct vector *samples) {
    static const struct metric metric = {
        .name = "engine_failed_over",
        .help = "1 for the on_failure that is in force since the GPU failed.",
        .json_path = "engine/failed_over/*",
        .labels = {"to"},
        .gauge = true};
    for (u32 mode = 0; failure_mode_names[mode]; mode++) {
        bool in_force = daemon->health.failed_engine && engine_mode(daemon->engine) == mode;
        samples_add(samples, &metric, in_force, failure_mode_names[mode], NULL);
    }
}
