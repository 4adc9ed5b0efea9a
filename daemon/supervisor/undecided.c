#include "daemon/supervisor/undecided.h"

#include "daemon/base/threads.h"
#include "daemon/compile/names.h"
#include "kernels/abi/filter.h"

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

void undecided_watch(struct undecided_watch *watch, const struct spec *spec,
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
