#include "tools/bench/bench.h"

#include <stdlib.h>
#include <time.h>

#include "daemon/engine/block_rings.h"
#include "daemon/engine/gpu.h"
#include "daemon/engine/state.h"
#include "lib/threads.h"

enum { MAX_TRIALS = 24 };

// An emulated NIC's block feeds one queue, and is slower than a worker.
enum { GPU_QUEUES = 4, GPU_MEMORY_QUEUES = 8 };

u32 bench_emulating_multiprocessors(const struct bench *bench) {
    u32 blocks = bench->request->gpu_memory ? bench->load.queue_count : 0;
    return (blocks + EMULATORS_PER_MULTIPROCESSOR - 1) / EMULATORS_PER_MULTIPROCESSOR;
}

// In GPU memory, each queue also needs a block that emulates its NIC.
static u32 max_queues(const struct bench *bench) {
    const struct device *device = &bench->device;
    if (!bench->request->gpu_memory)
        return device->max_workers;
    u32 shares_each = layout_parts_on_device(device->layout) * EMULATORS_PER_MULTIPROCESSOR + 1;
    return device->capacity * EMULATORS_PER_MULTIPROCESSOR / shares_each;
}

// Every load thread and every CPU worker spins, so each needs a core of its own.
static void choose_counts(struct bench *bench) {
    const struct bench_request *request = bench->request;
    const struct device *device = &bench->device;
    struct load *load = &bench->load;
    u32 cpus = usable_cpu_count();
    bool gpu = device->kind == DEVICE_GPU;
    u32 parts = layout_parts(device->layout);
    u32 threads_each = gpu ? parts - layout_parts_on_device(device->layout) : parts;
    bool one_flow = request->shape.kind == TRAFFIC_ONE_FLOW || request->spec->program->rdma_ring;
    u32 usual = one_flow ? 1 : max_u32(max_queues(bench), 1);
    if (gpu && device->layout.kind == LAYOUT_FUSED)
        usual = min_u32(usual, request->gpu_memory ? GPU_MEMORY_QUEUES : GPU_QUEUES);
    if (threads_each || (request->mlx5_rings && !request->gpu_memory))
        usual = min_u32(usual, max_u32(cpus / max_u32(threads_each + 1, 2), 1));
    load->queue_count = request->queues ? request->queues : usual;
    u32 taken = threads_each ? threads_each * load->queue_count : 2;
    u32 spare = cpus > taken ? cpus - taken : 1;
    u32 queues_each = (load->queue_count + spare - 1) / spare;
    load->thread_count = (load->queue_count + queues_each - 1) / queues_each;
    bench->model.queues = load->queue_count;
}

struct consumers *bench_free_blocks(const struct bench *bench, struct engine *engine,
                                    struct error *error) {
    struct block_rings *rings = engine_block_rings(engine);
    for (u32 i = 0; i < rings->count; i++)
        sys_store(&rings->rings[i].link->frees_promptly, bench->request->spec->program->rdma_ring);
    return consumers_start(engine, NULL, error);
}

static bool run_trial(struct bench *bench, struct trial *trial, struct error *error) {
    u64 start_ns = monotonic_ns();
    clock_t start_cpu = clock();
    bool ok = bench->nic.load ? emulated_nic_run(&bench->nic, trial, error)
                              : load_run(&bench->load, bench->engine, trial, error);
    double cpu_seconds = (double)(clock() - start_cpu) / CLOCKS_PER_SEC;
    trial->cpu_share = cpu_seconds * NS_PER_S / (double)(monotonic_ns() - start_ns);
    return engine_check(bench->engine, error) && ok;
}

// The first lap may be the remainder of one that a trial left unfinished.
static bool run_laps(struct bench *bench, u32 laps, struct error *error) {
    for (u32 lap = 0; lap < laps; lap++)
        if (!run_trial(bench, &(struct trial){.pace = PACE_LAP}, error))
            return false;
    return true;
}

static bool warm_up(struct bench *bench, struct error *error) {
    struct load *load = &bench->load;
    if (!run_laps(bench, WARM_LAPS, error))
        return false;
    load->time_returns = true;
    for (u32 i = 0; i < load->queue_count; i++)
        load->time_returns &= load->queues[i].sent == 0;
    return counts_take_warm(bench, error);
}

// Unless the spec sets engine.flows, the table has room for every connection. Where heads span
// segments it also has a reassembly buffer for each, since all may be in mid-head at once, and
// which of them went without would depend on timing.
static u32 flow_capacity(const struct bench *bench) {
    enum { FLOWS_FOR_A_BUFFER = 32, MAX_FLOWS = 1 << 27 };
    u32 usual = state_flow_capacity(&bench->device, bench->request->spec->program, false);
    if (bench->request->spec->program->flow_capacity ||
        bench->model.shape.kind == TRAFFIC_NEW_FLOWS)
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
        struct gw_plain_descriptor frame = load->queues[i / each].traffic.descriptors[i % each];
        frames[i] = (struct frame_extent){frame.buffer, frame.length};
    }
    double seconds;
    bool ok = gpu_time_reading(&bench->device, load->buffers, frames, count, &seconds, error);
    bench->ceiling_rate = ok ? count / seconds : 0;
    free(frames);
    return ok;
}

static bool measure_floor(struct bench *bench, struct error *error) {
    enum { TRIPS = 2000 };
    u64 *times_ns = arena_allocate(&bench->arena, TRIPS * sizeof *times_ns);
    bool ok = gpu_time_round_trips(&bench->device, times_ns, TRIPS, error);
    for (u32 i = 0; ok && i < TRIPS && times_ns[i]; i++)
        histogram_add(&bench->floor, times_ns[i]);
    return ok;
}

static bool offer_rate(struct bench *bench, struct measurement *run, double rate, bool stop_at_loss,
                       struct error *error) {
    run->trials++;
    run->trial = (struct trial){.pace = PACE_CLOCK,
                                .rate = rate,
                                .seconds = bench->request->seconds,
                                .stop_at_loss = stop_at_loss};
    return run_trial(bench, &run->trial, error);
}

// Tries the rate halfway between one that has just lost nothing and one that lost packets, and
// keeps the better trial.
static bool refine_rate(struct bench *bench, struct measurement *run, double lossy_rate,
                        struct error *error) {
    struct trial passed = run->trial;
    if (!offer_rate(bench, run, (passed.rate + lossy_rate) / 2, true, error))
        return false;
    if (run->trial.lost || trial_packet_rate(&run->trial) < trial_packet_rate(&passed))
        run->trial = passed;
    return true;
}

// Starts a little below what the rings take flat out, and steps down until a trial loses nothing.
static bool search_rate(struct bench *bench, struct measurement *run, struct error *error) {
    struct trial flat_out = {.pace = PACE_FLAT_OUT, .seconds = 0.3};
    if (!run_trial(bench, &flat_out, error))
        return false;
    double rate = run->flat_out_rate = trial_packet_rate(&flat_out);
    double higher_rate;
    do {
        higher_rate = rate;
        rate *= run->trials < MAX_TRIALS / 3 ? 0.96 : 0.85;
        if (!offer_rate(bench, run, rate, run->trials + 1 < MAX_TRIALS, error))
            return false;
    } while (run->trial.lost && run->trial.stop_at_loss);
    return run->trials == 1 || !run->trial.stop_at_loss ||
           refine_rate(bench, run, higher_rate, error);
}

static double figure_of(const struct measurement *run) {
    return run->flat_out_rate > 0 ? trial_packet_rate(&run->trial)
                                  : (double)histogram_quantile(&run->trial.latency, 0.5);
}

static int compare_runs(const void *one, const void *other) {
    return (figure_of(one) > figure_of(other)) - (figure_of(one) < figure_of(other));
}

static bool run_all(struct bench *bench, struct error *error) {
    const struct bench_request *request = bench->request;
    double rate = bench_given_rate(bench);
    bench->runs = arena_allocate(&bench->arena, request->runs * sizeof *bench->runs);
    for (struct measurement *run = bench->runs; run < bench->runs + request->runs; run++)
        if (rate ? !offer_rate(bench, run, rate, false, error) : !search_rate(bench, run, error))
            return false;
    qsort(bench->runs, request->runs, sizeof *bench->runs, compare_runs);
    return true;
}

static bool prepare(struct bench *bench, struct error *error) {
    const struct bench_request *request = bench->request;
    const struct device *device = &bench->device;
    struct load *load = &bench->load;
    *load = (struct load){.model = &bench->model, .port = request->spec->pipelines[0].from};
    choose_counts(bench);
    if (request->gpu_memory &&
        (device->kind != DEVICE_GPU || device->layout.kind == LAYOUT_CPU_RECEIVE))
        return fail(error, "--memory gpu needs the GPU engine, and a layout in which it receives");
    if (request->gpu_memory && load->queue_count > max_queues(bench))
        return fail(error,
                    "this GPU has room for %u queues and the blocks that play their NIC, not %u",
                    max_queues(bench), load->queue_count);
    if (!device_has_room(device, load->queue_count, error) || !load_create(load, error))
        return false;
    for (u32 i = 0; i < load->queue_count; i++) {
        const struct traffic *traffic = &load->queues[i].traffic;
        bench->mean_frame_bytes +=
            (double)traffic->generated.bytes / traffic->count / load->queue_count;
        bench->flows += traffic->generated.flows;
    }
    load->queue_map.flow_capacity = flow_capacity(bench);
    if (!counts_take_reference(bench, error))
        return false;
    if (device->kind == DEVICE_GPU && !request->gpu_memory &&
        !(measure_ceiling(bench, error) && measure_floor(bench, error)))
        return false;
    return !request->mlx5_rings ||
           emulated_nic_create(&bench->nic, load, request->gpu_memory ? device : NULL, error);
}

static bool measure_rate(struct bench *bench, struct error *error) {
    struct queue_map *queue_map = bench->nic.load ? &bench->nic.queue_map : &bench->load.queue_map;
    queue_map->flow_capacity = bench->load.queue_map.flow_capacity;
    queue_map->mirrored = true; // as in the daemon
    queue_map->gbits = bench->request->gpu_memory ? 4 * PCIE_GBITS : PCIE_GBITS;
    if (bench->request->gpu_memory)
        bench->device.capacity =
            min_u32(bench->device.capacity,
                    bench->device.all_multiprocessors - bench_emulating_multiprocessors(bench));
    bench->engine = engine_start(&bench->device, bench->request->spec->program, queue_map, error);
    bench->consumers = bench->engine ? bench_free_blocks(bench, bench->engine, error) : NULL;
    if (!bench->consumers || !warm_up(bench, error) || !run_all(bench, error) ||
        !run_laps(bench, 1, error))
        return false;
    engine_stop(bench->engine);
    if (!engine_check(bench->engine, error) || !counts_verify(bench, error))
        return false;
    (bench->request->json ? bench_print_json : bench_print_text)(bench);
    return true;
}

static bool measure(struct bench *bench, struct error *error) {
    const struct bench_request *request = bench->request;
    bool timed = request->spec->schedule_count;
    if (timed && request->mlx5_rings)
        return fail(error,
                    "a schedule is timed on plain rings in host memory, which the CPU can watch");
    if (!device_choose(request->device, &bench->device, error) ||
        (request->capture &&
         !traffic_model_load(&bench->model, request->capture, &bench->arena, error)))
        return false;
    device_announce(&bench->device);
    return timed ? timing_run(bench, error) : prepare(bench, error) && measure_rate(bench, error);
}

bool bench_run(const struct bench_request *request, struct error *error) {
    struct bench bench = {.request = request, .model.shape = request->shape};
    bool ok = measure(&bench, error);
    consumers_stop(bench.consumers);
    engine_free(bench.engine);
    json_decref(bench.stats);
    arena_free(&bench.arena);
    emulated_nic_free(&bench.nic);
    load_free(&bench.load);
    free(bench.pollers);
    return ok;
}
