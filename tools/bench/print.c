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

static double gigabits(const struct bench_result *result, double packets_per_second) {
    return packets_per_second * result->mean_frame_bytes * 8 / 1e9;
}

// With an even number of runs, the lower of the middle two.
static const struct measurement *median_run(const struct bench_request *request,
                                            const struct bench_result *result) {
    return &result->runs[(request->runs - 1) / 2];
}

static bool has_floor(const struct bench_result *result) {
    return histogram_quantile(&result->floor, 0.5);
}

// `places` leaves out the multiprocessor that is kept for the watchdog.
static u32 all_multiprocessors(const struct device *device) {
    return device->capacity + 1;
}

static u32 used_multiprocessors(const struct bench_result *result) {
    return result->queues * layout_parts_on_device(result->device.layout);
}

static double gigabit_rate(const struct trial *trial) {
    return (double)trial->bytes * 8 / 1e9 / trial->elapsed;
}

static json_t *rate_json(const struct bench_result *result, double rate) {
    return rate > 0 ? json_pack("{s:f, s:f}", "mpps", rate / 1e6, "gbps", gigabits(result, rate))
                    : json_null();
}

static json_t *runs_json(const struct bench_request *request, const struct bench_result *result) {
    json_t *runs = json_array();
    for (u32 i = 0; i < request->runs; i++) {
        const struct trial *trial = &result->runs[i].trial;
        json_array_append_new(runs, json_pack("{s:f, s:f, s:I, s:o, s:f}", "mpps",
                                              trial_packet_rate(trial) / 1e6, "gbps",
                                              gigabit_rate(trial), "lost", (json_int_t)trial->lost,
                                              "latency_us", quantiles_json(&trial->latency),
                                              "cpu_percent", 100 * trial->cpu_share));
    }
    return runs;
}

static json_t *multiprocessors_json(const struct bench_request *request,
                                    const struct bench_result *result) {
    if (result->device.kind != DEVICE_GPU)
        return json_null();
    u32 emulating =
        (result->queues + EMULATORS_PER_MULTIPROCESSOR - 1) / EMULATORS_PER_MULTIPROCESSOR;
    return json_pack("{s:i, s:i, s:i}", "used", (int)used_multiprocessors(result), "playing_nic",
                     request->gpu_memory ? (int)emulating : 0, "all",
                     (int)all_multiprocessors(&result->device));
}

static json_t *checked_json(const struct bench_request *request,
                            const struct bench_result *result) {
    const struct generated *generated = &result->generated;
    return json_pack("{s:I, s:i, s:I, s:o, s:s?, s:O}", "packets", (json_int_t)result->packets,
                     "queues_against_cpu", (int)result->reference_queues, "requests_generated",
                     (json_int_t)(generated->requests + generated->hellos), "as_generated",
                     request->capture ? json_null() : json_boolean(result->as_generated),
                     "difference",
                     request->capture || result->as_generated ? NULL : result->difference.text,
                     "stats", result->stats);
}

static json_t *frame_size_json(const struct bench_request *request) {
    if (request->capture)
        return json_null();
    u32 size = request->shape.frame_size;
    return size == FRAME_SIZE_IMIX ? json_string("imix") : json_integer(size);
}

static void print_json(const struct bench_request *request, const struct bench_result *result) {
    const struct measurement *run = median_run(request, result);
    const struct trial *trial = &run->trial;
    const struct {
        const char *key;
        json_t *value;
    } fields[] = {
        {"device", json_string(device_kind_name(&result->device))},
        {"device_name", json_string(result->device.name)},
        {"layout", json_string(layout_names[result->device.layout.kind])},
        {"source", json_string(source_of(request))},
        {"memory", json_string(request->gpu_memory ? "gpu" : "host")},
        {"rings", json_string(request->mlx5_rings ? "mlx5" : "plain")},
        {"queues", json_integer(result->queues)},
        {"load_threads", json_integer(result->threads)},
        {"multiprocessors", multiprocessors_json(request, result)},
        {"traffic",
         request->capture ? json_null() : json_string(traffic_kind_names[request->shape.kind])},
        {"flows", request->capture ? json_null() : json_integer((json_int_t)result->flows)},
        {"frame_size", frame_size_json(request)},
        {"mean_frame_size", json_real(result->mean_frame_bytes)},
        {"seconds", json_real(trial->elapsed)},
        {"trials", json_integer(run->trials)},
        {"offered_mpps", json_real(trial->rate / 1e6)},
        {"mpps", json_real(trial_packet_rate(trial) / 1e6)},
        {"gbps", json_real(gigabit_rate(trial))},
        {"packets", json_integer((json_int_t)trial->packets)},
        {"lost", json_integer((json_int_t)trial->lost)},
        {"latency_us", quantiles_json(&trial->latency)},
        {"latency_floor_us", has_floor(result) ? quantiles_json(&result->floor) : json_null()},
        {"cpu_percent", json_real(100 * trial->cpu_share)},
        {"runs", runs_json(request, result)},
        {"flat_out", rate_json(result, run->flat_out_rate)},
        {"pcie_ceiling", rate_json(result, result->ceiling_rate)},
        {"checked", checked_json(request, result)},
    };
    json_t *root = json_object();
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        json_object_set_new(root, fields[i].key, fields[i].value);
    json_dumpf(root, stdout, JSON_REAL_PRECISION(6));
    putchar('\n');
    json_decref(root);
}

static void print_rate(const char *name, const struct bench_result *result, double rate) {
    if (rate > 0)
        printf("%-14s%.2f Mpps, %.2f Gbit/s\n", name, rate / 1e6, gigabits(result, rate));
}

static void print_spread(const struct bench_request *request, const struct bench_result *result) {
    const struct trial *least = &result->runs[0].trial;
    const struct trial *most = &result->runs[request->runs - 1].trial;
    printf("spread        of %u runs, whose median is above: ", request->runs);
    if (request->rate)
        printf("p50 %.1f to %.1f us\n", histogram_us(&least->latency, 0.5),
               histogram_us(&most->latency, 0.5));
    else
        printf("%.2f to %.2f Mpps\n", trial_packet_rate(least) / 1e6,
               trial_packet_rate(most) / 1e6);
}

static void print_text(const struct bench_request *request, const struct bench_result *result) {
    const struct measurement *run = median_run(request, result);
    const struct trial *trial = &run->trial;
    printf("device        %s (%s), %u queue%s\n", device_kind_name(&result->device),
           result->device.name, result->queues, plural(result->queues));
    if (result->device.kind == DEVICE_GPU)
        printf("in use        %u of %u multiprocessors\n", used_multiprocessors(result),
               all_multiprocessors(&result->device));
    if (!request->capture)
        printf("traffic       %s, %llu flow%s\n", traffic_kind_names[request->shape.kind],
               result->flows, plural(result->flows));
    printf("frames        %.0f bytes on average, from %s\n", result->mean_frame_bytes,
           source_of(request));
    printf("rate          %.2f Mpps, %.2f Gbit/s for %.2f s, %llu lost (trial %u)\n",
           trial_packet_rate(trial) / 1e6, gigabit_rate(trial), trial->elapsed, trial->lost,
           run->trials);
    printf("latency       p50 %.1f us, p99 %.1f us, p99.9 %.1f us\n",
           histogram_us(&trial->latency, 0.5), histogram_us(&trial->latency, 0.99),
           histogram_us(&trial->latency, 0.999));
    if (request->runs > 1)
        print_spread(request, result);
    if (request->gpu_memory)
        printf("CPU time      %.2f%% of one core\n", 100 * trial->cpu_share);
    if (has_floor(result))
        printf("latency floor p50 %.1f us\n", histogram_us(&result->floor, 0.5));
    print_rate("flat out", result, run->flat_out_rate);
    print_rate("PCIe ceiling", result, result->ceiling_rate);
    printf("checked       the counts for all %llu packets:", result->packets);
    const char *verdict;
    json_t *count;
    json_object_foreach (json_object_get(result->stats, "packets"), verdict, count)
        if (json_integer_value(count) && strcmp(verdict, "received") != 0)
            printf(" %s %.2f%%", verdict, 100 * json_number_value(count) / (double)result->packets);
    putchar('\n');
    if (request->capture)
        return;
    if (result->as_generated)
        puts("generated     verdicts, messages and bytes are what the frames were built to give");
    else
        printf("generated     differs, as it may with rules of your own: %s\n",
               result->difference.text);
}

void bench_print(const struct bench_request *request, const struct bench_result *result) {
    if (request->json)
        print_json(request, result);
    else
        print_text(request, result);
}
