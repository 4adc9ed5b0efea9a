#include "tools/bench/bench.h"

#include <stdlib.h>
#include <time.h>

#include "daemon/base/threads.h"
#include "daemon/engine/gpu.h"
#include "daemon/engine/state.h"
#include "daemon/stats/snapshot.h"
#include "tools/bench/counts.h"
#include "tools/bench/emulated_nic.h"
#include "tools/bench/generated.h"

enum { MAX_TRIALS = 24 };

struct bench {
    const struct bench_request *request;
    const struct program *program;
    struct traffic_model model;
    struct load load;
    struct emulated_nic nic; // replaces the load's plain rings, if it is created
    struct counts counts;
    struct bench_result result;
};

// In GPU memory, each queue also needs a block that emulates its NIC.
static u32 max_queues(const struct bench_request *request, const struct device *device) {
    if (!request->gpu_memory)
        return device->max_workers;
    u32 shares_each = layout_parts_on_device(device->layout) * EMULATORS_PER_MULTIPROCESSOR + 1;
    return device->capacity * EMULATORS_PER_MULTIPROCESSOR / shares_each;
}

static u32 usual_queue_count(const struct bench_request *request, const struct device *device,
                             u32 threads_each) {
    u32 cpus = usable_cpu_count();
    u32 fitting = max_u32(max_queues(request, device), 1);
    if (request->shape.kind == TRAFFIC_ONE_FLOW)
        return 1;
    if (threads_each || (request->mlx5_rings && !request->gpu_memory))
        return min_u32(max_u32(cpus / max_u32(threads_each + 1, 2), 1), fitting);
    return fitting;
}

// Every load thread and every CPU worker spins, so each needs a core of its own.
static void choose_counts(struct bench *bench) {
    const struct device *device = &bench->result.device;
    struct load *load = &bench->load;
    u32 cpus = usable_cpu_count();
    bool gpu = device->kind == DEVICE_GPU;
    u32 parts = layout_parts(device->layout);
    u32 threads_each = gpu ? parts - layout_parts_on_device(device->layout) : parts;
    load->queue_count = bench->request->queues;
    if (!load->queue_count)
        load->queue_count = usual_queue_count(bench->request, device, threads_each);
    u32 taken = threads_each ? threads_each * load->queue_count : 2;
    u32 spare = cpus > taken ? cpus - taken : 1;
    u32 queues_each = (load->queue_count + spare - 1) / spare;
    load->thread_count = (load->queue_count + queues_each - 1) / queues_each;
    bench->result.queues = bench->model.queues = load->queue_count;
    bench->result.threads = load->thread_count;
    if (bench->request->mlx5_rings)
        bench->result.threads = bench->request->gpu_memory ? 0 : load->queue_count;
}

static u64 process_cpu_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return (u64)time.tv_sec * NS_PER_S + (u64)time.tv_nsec;
}

static bool run_trial(struct bench *bench, struct engine *engine, struct trial *trial,
                      struct error *error) {
    u64 start_ns = monotonic_ns();
    u64 start_cpu_ns = process_cpu_ns();
    bool ok = bench->nic.load ? emulated_nic_run(&bench->nic, trial, error)
                              : load_run(&bench->load, engine, trial, error);
    trial->cpu_share =
        (double)(process_cpu_ns() - start_cpu_ns) / (double)(monotonic_ns() - start_ns);
    return engine_check(engine, error) && ok;
}

// The first lap may be the remainder of one that a trial left unfinished.
static bool run_laps(struct bench *bench, struct engine *engine, u32 laps, struct error *error) {
    for (u32 lap = 0; lap < laps; lap++)
        if (!run_trial(bench, engine, &(struct trial){.pace = PACE_LAP}, error))
            return false;
    return true;
}

static bool warm_up(struct bench *bench, struct engine *engine, struct error *error) {
    struct load *load = &bench->load;
    if (!run_laps(bench, engine, WARM_LAPS, error))
        return false;
    load->time_returns = true;
    for (u32 i = 0; i < load->queue_count; i++)
        load->time_returns &= load->queues[i].sent == 0;
    return counts_take_warm(&bench->counts, engine, error);
}

static bool finish_lap(struct bench *bench, struct engine *engine, struct error *error) {
    if (!run_laps(bench, engine, 1, error))
        return false;
    engine_stop(engine);
    return engine_check(engine, error);
}

// Unless the spec sets engine.flows, the table has room for every connection. Where heads span
// segments it also has a reassembly buffer for each, since all may be in mid-head at once, and
// which of them went without would depend on timing.
static u32 flow_capacity(const struct bench *bench) {
    enum { FLOWS_FOR_A_BUFFER = 32, MAX_FLOWS = 1 << 27 };
    u32 usual = state_flow_capacity(&bench->result.device, bench->program, false);
    if (bench->program->flow_capacity || bench->model.shape.kind == TRAFFIC_NEW_FLOWS)
        return usual;
    const struct traffic *traffic = &bench->load.queues[0].traffic;
    u64 needed = (u64)bench->load.queue_count * (traffic->count / ROUND_PACKETS);
    needed *= bench->request->capture || traffic->generated.split_heads ? FLOWS_FOR_A_BUFFER : 2;
    return max_u32(usual, needed < MAX_FLOWS ? (u32)needed : MAX_FLOWS);
}

static bool measure_ceiling(struct bench *bench, struct error *error) {
    const struct load *load = &bench->load;
    u32 each = load->queues[0].traffic.count;
    u32 count = each * load->queue_count;
    struct frame_extent *frames = allocate(count, sizeof *frames);
    for (u32 i = 0; i < count; i++) {
        struct plain_descriptor frame = load->queues[i / each].traffic.descriptors[i % each];
        frames[i] = (struct frame_extent){frame.buffer, frame.length};
    }
    double seconds;
    bool ok =
        gpu_time_reading(&bench->result.device, load->buffers, frames, count, &seconds, error);
    bench->result.ceiling_rate = ok ? count / seconds : 0;
    free(frames);
    return ok;
}

static bool measure_floor(struct bench *bench, struct error *error) {
    enum { TRIPS = 2000 };
    u64 *times_ns = allocate(TRIPS, sizeof *times_ns);
    bool ok = gpu_time_round_trips(&bench->result.device, times_ns, TRIPS, error);
    for (u32 i = 0; ok && i < TRIPS && times_ns[i]; i++)
        histogram_add(&bench->result.floor, times_ns[i]);
    free(times_ns);
    return ok;
}

// Starts a little below what the rings take flat out, and steps down until a trial loses nothing.
static bool search_rate(struct bench *bench, struct engine *engine, struct measurement *run,
                        struct error *error) {
    double seconds = bench->request->seconds;
    struct trial *trial = &run->trial;
    *trial = (struct trial){.pace = PACE_FLAT_OUT, .seconds = 0.3};
    if (!run_trial(bench, engine, trial, error))
        return false;
    double rate = run->flat_out_rate = trial_packet_rate(trial);
    do {
        rate *= run->trials < MAX_TRIALS / 3 ? 0.96 : 0.85;
        run->trials++;
        *trial = (struct trial){.pace = PACE_CLOCK,
                                .rate = rate,
                                .seconds = seconds,
                                .stop_at_loss = run->trials < MAX_TRIALS};
        if (!run_trial(bench, engine, trial, error))
            return false;
    } while (trial->lost && trial->stop_at_loss);
    return true;
}

static bool offer_given_rate(struct bench *bench, struct engine *engine, struct measurement *run,
                             struct error *error) {
    const struct bench_request *request = bench->request;
    double rate = request->rate / (request->rate_in_bits ? 8 * bench->result.mean_frame_bytes : 1);
    run->trial = (struct trial){.pace = PACE_CLOCK, .rate = rate, .seconds = request->seconds};
    run->trials = 1;
    return run_trial(bench, engine, &run->trial, error);
}

static double figure_of(const struct measurement *run) {
    return run->flat_out_rate > 0 ? trial_packet_rate(&run->trial)
                                  : (double)histogram_quantile(&run->trial.latency, 0.5);
}

static int compare_runs(const void *one, const void *other) {
    return (figure_of(one) > figure_of(other)) - (figure_of(one) < figure_of(other));
}

static bool run_all(struct bench *bench, struct engine *engine, struct error *error) {
    const struct bench_request *request = bench->request;
    struct measurement *runs = bench->result.runs = allocate(request->runs, sizeof *runs);
    for (u32 i = 0; i < request->runs; i++)
        if (!(request->rate ? offer_given_rate : search_rate)(bench, engine, &runs[i], error))
            return false;
    qsort(runs, request->runs, sizeof *runs, compare_runs);
    return true;
}

static void sum_up(struct bench *bench, const struct engine *engine) {
    struct bench_result *result = &bench->result;
    struct snapshot snapshot = snapshot_take(bench->request->spec, engine, NULL);
    for (u32 i = 0; i < bench->load.queue_count; i++) {
        const struct load_queue *queue = &bench->load.queues[i];
        result->packets += counts_laps(queue) * queue->traffic.count;
        generated_add(&result->generated, &queue->traffic.generated, counts_laps(queue));
        snapshot_subtract(&snapshot, bench->program,
                          bench->counts.warm + (size_t)i * bench->program->counter_count);
    }
    result->reference_queues = bench->program->rate_count ? 0 : bench->counts.reference_queues;
    result->as_generated = generated_agrees(&result->generated, &snapshot, &result->difference);
    result->stats = snapshot_json(&snapshot);
    snapshot_free(&snapshot);
}

static bool measure(struct bench *bench, struct error *error) {
    struct queue_map *queue_map = bench->nic.load ? &bench->nic.queue_map : &bench->load.queue_map;
    queue_map->flow_capacity = bench->load.queue_map.flow_capacity;
    queue_map->mirrored = true; // as in the daemon
    struct engine *engine = engine_start(&bench->result.device, bench->program, queue_map, error);
    bool ok = engine && warm_up(bench, engine, error) && run_all(bench, engine, error) &&
              finish_lap(bench, engine, error) && counts_verify(&bench->counts, engine, error);
    if (ok)
        sum_up(bench, engine);
    engine_free(engine);
    return ok;
}

static bool prepare(struct bench *bench, struct error *error) {
    const struct bench_request *request = bench->request;
    struct bench_result *result = &bench->result;
    bench->model.shape = request->shape;
    if (!device_choose(request->device, &result->device, error) ||
        (request->capture && !traffic_model_load(&bench->model, request->capture, error)))
        return false;
    device_announce(&result->device);
    bench->load = (struct load){.model = &bench->model, .port = request->spec->pipelines[0].from};
    choose_counts(bench);
    if (request->gpu_memory &&
        (result->device.kind != DEVICE_GPU || result->device.layout.kind == LAYOUT_CPU_RECEIVE))
        return fail(error, "--memory gpu needs the GPU engine, and a layout in which it receives");
    if (request->gpu_memory && result->queues > max_queues(request, &result->device))
        return fail(error,
                    "this GPU has room for %u queues and the blocks that play their NIC, not %u",
                    max_queues(request, &result->device), result->queues);
    if (!device_has_room(&result->device, result->queues, error) ||
        !load_create(&bench->load, error))
        return false;
    for (u32 i = 0; i < result->queues; i++) {
        const struct traffic *traffic = &bench->load.queues[i].traffic;
        result->mean_frame_bytes += (double)traffic->bytes / traffic->count / result->queues;
        result->flows += traffic->generated.flows;
    }
    bench->load.queue_map.flow_capacity = flow_capacity(bench);
    bench->counts = (struct counts){.spec = request->spec, .load = &bench->load};
    if (!counts_take_reference(&bench->counts, error))
        return false;
    if (result->device.kind == DEVICE_GPU && !request->gpu_memory &&
        !(measure_ceiling(bench, error) && measure_floor(bench, error)))
        return false;
    return !request->mlx5_rings ||
           emulated_nic_create(&bench->nic, &bench->load,
                               request->gpu_memory ? &result->device : NULL, error);
}

int bench_run(const struct bench_request *request) {
    struct bench *bench = allocate(1, sizeof *bench);
    struct error error;
    bench->request = request;
    bench->program = request->spec->program;
    bool ok = prepare(bench, &error) && measure(bench, &error);
    if (ok)
        bench_print(request, &bench->result);
    json_decref(bench->result.stats);
    free(bench->result.runs);
    counts_free(&bench->counts);
    emulated_nic_free(&bench->nic);
    load_free(&bench->load);
    traffic_model_free(&bench->model);
    free(bench);
    return ok ? EXIT_OK : report(&error, EXIT_RUNTIME);
}
