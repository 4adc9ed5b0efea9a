#include "daemon/bench/bench.h"

#include <stdlib.h>
#include <time.h>

#include "daemon/base/threads.h"
#include "daemon/bench/generated.h"
#include "daemon/bench/played_nic.h"
#include "daemon/engine/common.h"
#include "daemon/engine/gpu.h"
#include "daemon/stats/snapshot.h"

enum { MAX_TRIALS = 24 };

// Connections are first met in mid-stream, so only from the third lap on are all laps alike.
enum { WARM_LAPS = 2 };

struct bench {
    const struct bench_request *request;
    const struct program *program;
    struct traffic_model model;
    struct load load;
    struct played_nic nic; // takes over from the load's own rings once it is made
    u64 *warm_counts;      // for each queue, each counter after the laps that warm up
    u64 *lap_counts;       // and what each later lap adds
    struct bench_result result;
};

// In GPU memory, each queue also has a block that plays its NIC.
static u32 usual_queue_count(const struct bench_request *request, const struct device *device,
                             u32 threads_each) {
    u32 cpus = usable_cpu_count();
    u32 fitting = max_u32(device->max_workers >> request->gpu_memory, 1);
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
    bool sound = bench->nic.load ? played_nic_run(&bench->nic, trial, error)
                                 : load_run(&bench->load, engine, trial, error);
    trial->cpu_share =
        (double)(process_cpu_ns() - start_cpu_ns) / (double)(monotonic_ns() - start_ns);
    return engine_check(engine, error) && sound;
}

// The first of them may be the rest of one.
static bool run_laps(struct bench *bench, struct engine *engine, u32 laps, struct error *error) {
    for (u32 lap = 0; lap < laps; lap++)
        if (!run_trial(bench, engine, &(struct trial){PACE_LAP}, error))
            return false;
    return true;
}

static bool finish_laps(struct bench *bench, struct engine *engine, u32 laps, struct error *error) {
    if (!run_laps(bench, engine, laps, error))
        return false;
    engine_stop(engine);
    return engine_check(engine, error);
}

static bool count_on_cpu(struct bench *bench, u32 laps, u64 *counts, struct error *error) {
    u32 counters = bench->program->counter_count;
    struct device cpu;
    if (!device_choose((struct device_request){DEVICE_CPU}, &cpu, error))
        return false;
    struct engine *engine = engine_start(&cpu, bench->program, &bench->load.wiring, error);
    bool sound = engine && finish_laps(bench, engine, laps, error);
    for (u32 i = 0; sound && i < bench->load.queue_count * counters; i++)
        counts[i] = engine_worker_count_of(engine, i / counters, i % counters);
    engine_free(engine);
    return sound;
}

// Unless the spec says, there is room for all connections, and where heads are split, a buffer to
// spare for each, since all may be in mid-head at once. Which ones would go without is a race.
static u32 flow_capacity(const struct bench *bench) {
    enum { FLOWS_FOR_A_BUFFER = 32, MOST_FLOWS = 1 << 27 };
    u32 usual = common_flow_capacity(&bench->result.device, bench->program, false);
    if (bench->program->flow_capacity || bench->model.shape.kind == TRAFFIC_NEW_FLOWS)
        return usual;
    const struct traffic *traffic = &bench->load.queues[0].traffic;
    u64 needed = (u64)bench->load.queue_count * (traffic->count / ROUND_PACKETS);
    needed *= bench->request->capture || traffic->generated.split_heads ? FLOWS_FOR_A_BUFFER : 2;
    return max_u32(usual, needed < MOST_FLOWS ? (u32)needed : MOST_FLOWS);
}

// The CPU engine shows what the laps must count, after one that lets stages repair a capture.
static bool count_laps(struct bench *bench, struct error *error) {
    struct load *load = &bench->load;
    size_t counters = (size_t)load->queue_count * bench->program->counter_count;
    load->wiring.flow_capacity = flow_capacity(bench);
    bench->warm_counts = allocate(counters, sizeof(u64));
    bench->lap_counts = allocate(counters, sizeof(u64));
    bool sound = (!bench->request->capture || count_on_cpu(bench, 1, bench->lap_counts, error)) &&
                 count_on_cpu(bench, WARM_LAPS, bench->warm_counts, error) &&
                 count_on_cpu(bench, WARM_LAPS + 1, bench->lap_counts, error);
    for (size_t i = 0; i < counters; i++)
        bench->lap_counts[i] -= bench->warm_counts[i];
    load->time_returns = true;
    for (u32 i = 0; i < load->queue_count; i++) {
        struct load_queue *queue = &load->queues[i];
        load->time_returns &= queue->sent == 0;
        queue->offered = queue->sent = queue->returned = 0;
    }
    return sound;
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
    bool sound =
        gpu_time_reading(&bench->result.device, load->buffers, frames, count, &seconds, error);
    bench->result.ceiling_rate = sound ? count / seconds : 0;
    free(frames);
    return sound;
}

static bool measure_floor(struct bench *bench, struct error *error) {
    enum { TRIPS = 2000 };
    u64 *times_ns = allocate(TRIPS, sizeof *times_ns);
    bool sound = gpu_time_round_trips(&bench->result.device, times_ns, TRIPS, error);
    for (u32 i = 0; sound && i < TRIPS && times_ns[i]; i++)
        histogram_add(&bench->result.floor, times_ns[i]);
    free(times_ns);
    return sound;
}

// Starts a little below what the rings take flat out, and steps down until a trial loses nothing.
static bool search_rate(struct bench *bench, struct engine *engine, struct measurement *run,
                        struct error *error) {
    double seconds = bench->request->seconds;
    struct trial *trial = &run->trial;
    *trial = (struct trial){PACE_FLAT_OUT, .seconds = 0.3};
    if (!run_trial(bench, engine, trial, error))
        return false;
    double rate = run->flat_out_rate = trial_packet_rate(trial);
    do {
        rate *= run->trials < MAX_TRIALS / 3 ? 0.96 : 0.85;
        run->trials++;
        *trial = (struct trial){PACE_CLOCK, rate, seconds, run->trials < MAX_TRIALS};
        if (!run_trial(bench, engine, trial, error))
            return false;
    } while (trial->lost && trial->stop_at_loss);
    return true;
}

static bool offer_given_rate(struct bench *bench, struct engine *engine, struct measurement *run,
                             struct error *error) {
    const struct bench_request *request = bench->request;
    double rate = request->rate / (request->rate_in_bits ? 8 * bench->result.mean_frame_bytes : 1);
    run->trial = (struct trial){PACE_CLOCK, rate, request->seconds};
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

static bool verify_queue(struct bench *bench, const struct engine *engine, u32 index,
                         struct error *error) {
    const struct load_queue *queue = &bench->load.queues[index];
    const struct program *program = bench->program;
    u64 laps = queue->offered / queue->traffic.count - WARM_LAPS;
    // What exceeds a rate depends on the pace.
    for (u32 i = 0; i < program->counter_count && !program->rate_count; i++) {
        size_t at = (size_t)index * program->counter_count + i;
        u64 counted = engine_worker_count_of(engine, index, i);
        u64 expected = bench->warm_counts[at] + laps * bench->lap_counts[at];
        const struct sample *name = &bench->request->spec->counters[i];
        if (counted != expected)
            return fail(error, "queue %u counted %llu for %s %s, where %llu laps should give %llu",
                        index, counted, name->metric->name, name->labels[0], laps + WARM_LAPS,
                        expected);
    }
    u64 received = engine_worker_count_of(
        engine, index, program->ports[bench->load.port].counters + PORT_RECEIVED);
    u64 forwarded = engine_worker_count_of(engine, index, COUNTER_VERDICTS + VERDICT_FORWARD - 1);
    if (received != queue->offered || forwarded != queue->sent)
        return fail(error, "queue %u took %llu frames and sent %llu, but counted %llu and %llu",
                    index, queue->offered, queue->sent, received, forwarded);
    bench->result.packets += laps * queue->traffic.count;
    generated_add(&bench->result.generated, &queue->traffic.generated, laps);
    return true;
}

static bool measure(struct bench *bench, struct error *error) {
    struct bench_result *result = &bench->result;
    struct wiring *wiring = bench->nic.load ? &bench->nic.wiring : &bench->load.wiring;
    wiring->flow_capacity = bench->load.wiring.flow_capacity;
    struct engine *engine = engine_start(&result->device, bench->program, wiring, error);
    bool sound = engine && run_laps(bench, engine, WARM_LAPS, error) &&
                 run_all(bench, engine, error) && finish_laps(bench, engine, 1, error);
    for (u32 i = 0; sound && i < bench->load.queue_count; i++)
        sound = verify_queue(bench, engine, i, error) || fail_within(error, "the counts are wrong");
    if (sound) {
        struct snapshot snapshot = snapshot_take(bench->request->spec, engine, NULL);
        for (u32 i = 0; i < bench->load.queue_count; i++)
            snapshot_subtract(&snapshot, bench->program,
                              bench->warm_counts + (size_t)i * bench->program->counter_count);
        result->as_generated = generated_agrees(&result->generated, &snapshot, &result->difference);
        result->stats = snapshot_json(&snapshot);
        snapshot_free(&snapshot);
    }
    engine_free(engine);
    return sound;
}

static bool prepare(struct bench *bench, struct error *error) {
    const struct bench_request *request = bench->request;
    struct bench_result *result = &bench->result;
    bench->model.shape = request->shape;
    if (!device_choose(request->device, &result->device, error) ||
        (request->capture && !traffic_model_load(&bench->model, request->capture, error)))
        return false;
    device_announce(&result->device);
    bench->load = (struct load){&bench->model, .port = request->spec->pipelines[0].from};
    choose_counts(bench);
    if (request->gpu_memory &&
        (result->device.kind != DEVICE_GPU || result->device.layout.kind == LAYOUT_CPU_RECEIVE))
        return fail(error, "--memory gpu needs the GPU engine, and a layout in which it receives");
    if (!device_has_room(&result->device, result->queues << request->gpu_memory, error) ||
        !load_create(&bench->load, error))
        return false;
    for (u32 i = 0; i < result->queues; i++) {
        const struct traffic *traffic = &bench->load.queues[i].traffic;
        result->mean_frame_bytes += (double)traffic->bytes / traffic->count / result->queues;
        result->flows += traffic->generated.flows;
    }
    if (!count_laps(bench, error))
        return false;
    if (result->device.kind == DEVICE_GPU && !request->gpu_memory &&
        !(measure_ceiling(bench, error) && measure_floor(bench, error)))
        return false;
    return !request->mlx5_rings ||
           played_nic_create(&bench->nic, &bench->load,
                             request->gpu_memory ? &result->device : NULL, error);
}

int bench_run(const struct bench_request *request) {
    struct bench *bench = allocate(1, sizeof *bench);
    struct error error;
    bench->request = request;
    bench->program = request->spec->program;
    bool sound = prepare(bench, &error) && measure(bench, &error);
    if (sound)
        bench_print(request, &bench->result);
    json_decref(bench->result.stats);
    free(bench->result.runs);
    free(bench->warm_counts);
    free(bench->lap_counts);
    played_nic_free(&bench->nic);
    load_free(&bench->load);
    traffic_model_free(&bench->model);
    free(bench);
    return sound ? EXIT_OK : report(&error, EXIT_RUNTIME);
}
