#include "daemon/supervisor/health.h"

#include "daemon/base/threads.h"
#include "daemon/ports/links.h"
#include "daemon/supervisor/notifier.h"
#include "daemon/supervisor/reload.h"

// Workers that have all polled this recently are making progress.
enum { PROGRESS_MS = 1000, FEED_INTERVAL_MS = 100 };

static const char *const consequences[] = {
    [MODE_NORMAL] = "the CPU engine has taken over",
    [MODE_BYPASS] = "traffic passes unfiltered",
    [MODE_DROP] = "all traffic is dropped",
};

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
    if (!ports_recover(&daemon->ports, &health->cpu, counted, error))
        return false;
    struct engine *cpu_engine = engine_succeed(daemon->engine, daemon->spec->counters, &health->cpu,
                                               daemon->spec->on_failure, error);
    if (!cpu_engine)
        return false;
    health->failed_engine = daemon->engine;
    daemon->engine = cpu_engine;
    return ports_resume(&daemon->ports, error);
}

// `silent_ns` is how long ago the workers stopped.
static bool fail_over(struct daemon *daemon, u64 silent_ns, struct error *error) {
    struct health *health = &daemon->health;
    u64 stopped_ns = monotonic_ns() - silent_ns;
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
    if (silence.gpu_ns > daemon->spec->stall_timeout_ns) {
        fail(&health->cause, "a worker made no progress for %llu ms", silence.gpu_ns / NS_PER_MS);
        return fail_over(daemon, silence.gpu_ns, error);
    }
    undecided_watch(&health->undecided, daemon->spec, daemon->engine);
    health->stalled = silence.any_ns > PROGRESS_MS * NS_PER_MS;
    if (!health->stalled && monotonic_ns() - health->fed_ns > FEED_INTERVAL_MS * NS_PER_MS) {
        notifier_send("WATCHDOG=1");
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
