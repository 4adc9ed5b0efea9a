#include "kernels/abi/gpu_kernels.h"
#include "tools/bench/bench.h"

static const char *source_of(const struct bench_request *request) {
    if (request->gpu_memory)
        return "ConnectX rings in GPU memory, played by other multiprocessors, with no NIC in the "
               "path";
    return request->mlx5_rings
               ? "ConnectX rings in host memory, played by CPU threads, with no NIC in the path"
               : "rings in host memory, with no NIC in the path";
}

static double gigabits(const struct bench *bench, double packets_per_second) {
    return packets_per_second * bench->mean_frame_bytes * 8 / 1e9;
}

// With an even number of runs, the lower of the middle two.
static const struct measurement *median_run(const struct bench *bench) {
    return &bench->runs[(bench->request->runs - 1) / 2];
}

static bool has_floor(const struct bench *bench) {
    return histogram_quantile(&bench->floor, 0.5);
}

static u32 load_threads(const struct bench *bench) {
    if (!bench->request->mlx5_rings)
        return bench->load.thread_count;
    return bench->request->gpu_memory ? 0 : bench->load.queue_count;
}

static double gigabit_rate(const struct trial *trial) {
    return (double)trial->bytes * 8 / 1e9 / trial->elapsed;
}

static json_t *rate_json(const struct bench *bench, double rate) {
    return rate > 0 ? json_pack("{s:f, s:f}", "mpps", rate / 1e6, "gbps", gigabits(bench, rate))
                    : json_null();
}

static json_t *runs_json(const struct bench *bench) {
    json_t *runs = json_array();
    for (u32 i = 0; i < bench->request->runs; i++) {
        const struct trial *trial = &bench->runs[i].trial;
        json_array_append_new(runs, json_pack("{s:f, s:f, s:I, s:o, s:f}", "mpps",
                                              trial_packet_rate(trial) / 1e6, "gbps",
                                              gigabit_rate(trial), "lost", (json_int_t)trial->lost,
                                              "latency_us", quantiles_json(&trial->latency),
                                              "cpu_percent", 100 * trial->cpu_share));
    }
    return runs;
}

static json_t *multiprocessors_json(const struct bench *bench) {
    if (bench->device.kind != DEVICE_GPU)
        return json_null();
    return json_pack("{s:i, s:i, s:i}", "used", (int)engine_multiprocessors(bench->engine),
                     "playing_nic", (int)bench_emulating_multiprocessors(bench), "all",
                     (int)bench->device.all_multiprocessors);
}

static json_t *checked_json(const struct bench *bench) {
    bool captured = bench->request->capture;
    return json_pack("{s:I, s:i, s:I, s:o, s:s?, s:O}", "packets", (json_int_t)bench->packets,
                     "queues_against_cpu", (int)bench->reference_queues, "requests_generated",
                     (json_int_t)(bench->generated.requests + bench->generated.hellos),
                     "as_generated", captured ? json_null() : json_boolean(bench->as_generated),
                     "difference", captured || bench->as_generated ? NULL : bench->difference.text,
                     "stats", bench->stats);
}

static json_t *frame_size_json(const struct bench_request *request) {
    if (request->capture)
        return json_null();
    u32 size = request->shape.frame_size;
    return size == FRAME_SIZE_IMIX ? json_string("imix") : json_integer(size);
}

void bench_print_json(const struct bench *bench) {
    const struct bench_request *request = bench->request;
    const struct measurement *run = median_run(bench);
    const struct trial *trial = &run->trial;
    const struct {
        const char *key;
        json_t *value;
    } fields[] = {
        {"device", json_string(device_kind_name(&bench->device))},
        {"device_name", json_string(bench->device.name)},
        {"layout", json_string(layout_names[bench->device.layout.kind])},
        {"source", json_string(source_of(request))},
        {"memory", json_string(request->gpu_memory ? "gpu" : "host")},
        {"rings", json_string(request->mlx5_rings ? "mlx5" : "plain")},
        {"queues", json_integer(bench->load.queue_count)},
        {"load_threads", json_integer(load_threads(bench))},
        {"multiprocessors", multiprocessors_json(bench)},
        {"traffic",
         request->capture ? json_null() : json_string(traffic_kind_names[request->shape.kind])},
        {"flows", request->capture ? json_null() : json_integer((json_int_t)bench->flows)},
        {"frame_size", frame_size_json(request)},
        {"mean_frame_size", json_real(bench->mean_frame_bytes)},
        {"seconds", json_real(trial->elapsed)},
        {"trials", json_integer(run->trials)},
        {"offered_mpps", json_real(trial->rate / 1e6)},
        {"mpps", json_real(trial_packet_rate(trial) / 1e6)},
        {"gbps", json_real(gigabit_rate(trial))},
        {"packets", json_integer((json_int_t)trial->packets)},
        {"lost", json_integer((json_int_t)trial->lost)},
        {"latency_us", quantiles_json(&trial->latency)},
        {"latency_floor_us", has_floor(bench) ? quantiles_json(&bench->floor) : json_null()},
        {"cpu_percent", json_real(100 * trial->cpu_share)},
        {"runs", runs_json(bench)},
        {"flat_out", rate_json(bench, run->flat_out_rate)},
        {"pcie_ceiling", rate_json(bench, bench->ceiling_rate)},
        {"checked", checked_json(bench)},
    };
    json_t *root = json_object();
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        json_object_set_new(root, fields[i].key, fields[i].value);
    json_dumpf(root, stdout, JSON_REAL_PRECISION(6));
    putchar('\n');
    json_decref(root);
}

static void print_rate(const char *name, const struct bench *bench, double rate) {
    if (rate > 0)
        printf("%-14s%.2f Mpps, %.2f Gbit/s\n", name, rate / 1e6, gigabits(bench, rate));
}

static void print_spread(const struct bench *bench) {
    const struct trial *least = &bench->runs[0].trial;
    const struct trial *most = &bench->runs[bench->request->runs - 1].trial;
    printf("spread        of %u runs, whose median is above: ", bench->request->runs);
    if (bench->request->rate.per_second)
        printf("p50 %.1f to %.1f us\n", histogram_us(&least->latency, 0.5),
               histogram_us(&most->latency, 0.5));
    else
        printf("%.2f to %.2f Mpps\n", trial_packet_rate(least) / 1e6,
               trial_packet_rate(most) / 1e6);
}

void bench_print_text(const struct bench *bench) {
    const struct bench_request *request = bench->request;
    const struct measurement *run = median_run(bench);
    const struct trial *trial = &run->trial;
    printf("device        %s (%s), %u queue%s\n", device_kind_name(&bench->device),
           bench->device.name, bench->load.queue_count, plural(bench->load.queue_count));
    if (bench->device.kind == DEVICE_GPU)
        printf("in use        %u of %u multiprocessors\n", engine_multiprocessors(bench->engine),
               bench->device.all_multiprocessors);
    if (!request->capture)
        printf("traffic       %s, %llu flow%s\n", traffic_kind_names[request->shape.kind],
               bench->flows, plural(bench->flows));
    printf("frames        %.0f bytes on average, from %s\n", bench->mean_frame_bytes,
           source_of(request));
    printf("rate          %.2f Mpps, %.2f Gbit/s for %.2f s, %llu lost (trials: %u)\n",
           trial_packet_rate(trial) / 1e6, gigabit_rate(trial), trial->elapsed, trial->lost,
           run->trials);
    printf("latency       p50 %.1f us, p99 %.1f us, p99.9 %.1f us\n",
           histogram_us(&trial->latency, 0.5), histogram_us(&trial->latency, 0.99),
           histogram_us(&trial->latency, 0.999));
    if (request->runs > 1)
        print_spread(bench);
    if (request->gpu_memory)
        printf("CPU time      %.2f%% of one core\n", 100 * trial->cpu_share);
    if (has_floor(bench))
        printf("latency floor p50 %.1f us\n", histogram_us(&bench->floor, 0.5));
    print_rate("flat out", bench, run->flat_out_rate);
    print_rate("PCIe ceiling", bench, bench->ceiling_rate);
    printf("checked       the counts for all %llu packets:", bench->packets);
    const char *verdict;
    json_t *count;
    json_object_foreach (json_object_get(bench->stats, "packets"), verdict, count)
        if (json_integer_value(count) && strcmp(verdict, "received") != 0)
            printf(" %s %.2f%%", verdict, 100 * json_number_value(count) / (double)bench->packets);
    putchar('\n');
    if (request->capture)
        return;
    if (bench->as_generated)
        puts("generated     verdicts, messages and bytes are what the frames were built to give");
    else
        printf("generated     differs, as it may with rules of your own: %s\n",
               bench->difference.text);
}
