#include "daemon/bench/bench.h"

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

static double latency_us(const struct bench_result *result, double quantile) {
    return (double)histogram_quantile(&result->trial.latency, quantile) / 1e3;
}

static double packet_rate(const struct trial *trial) {
    return (double)trial->packets / trial->elapsed;
}

static double gigabit_rate(const struct trial *trial) {
    return (double)trial->bytes * 8 / 1e9 / trial->elapsed;
}

static json_t *rate_json(const struct bench_result *result, double rate) {
    return rate > 0 ? json_pack("{s:f, s:f}", "mpps", rate / 1e6, "gbps", gigabits(result, rate))
                    : json_null();
}

static void print_json(const struct bench_request *request, const struct bench_result *result) {
    const struct trial *trial = &result->trial;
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
        {"frame_size", request->capture ? json_null() : json_integer(request->frame_size)},
        {"mean_frame_size", json_real(result->mean_frame_bytes)},
        {"seconds", json_real(trial->elapsed)},
        {"trials", json_integer(result->trials)},
        {"offered_mpps", json_real(trial->rate / 1e6)},
        {"mpps", json_real(packet_rate(trial) / 1e6)},
        {"gbps", json_real(gigabit_rate(trial))},
        {"packets", json_integer((json_int_t)trial->packets)},
        {"lost", json_integer((json_int_t)trial->lost)},
        {"latency_us", json_pack("{s:f, s:f, s:f}", "p50", latency_us(result, 0.5), "p99",
                                 latency_us(result, 0.99), "p999", latency_us(result, 0.999))},
        {"flat_out", rate_json(result, result->flat_out_rate)},
        {"pcie_ceiling", rate_json(result, result->ceiling_rate)},
        {"checked",
         json_pack("{s:I, s:I, s:O}", "packets", (json_int_t)result->packets, "requests_generated",
                   (json_int_t)result->requests_generated, "stats", result->stats)},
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

static void print_text(const struct bench_request *request, const struct bench_result *result) {
    const struct trial *trial = &result->trial;
    printf("device        %s (%s), %u queue%s\n", device_kind_name(&result->device),
           result->device.name, result->queues, plural(result->queues));
    printf("frames        %.0f bytes on average, from %s\n", result->mean_frame_bytes,
           source_of(request));
    printf("rate          %.2f Mpps, %.2f Gbit/s for %.2f s, %llu lost (trial %u)\n",
           packet_rate(trial) / 1e6, gigabit_rate(trial), trial->elapsed, trial->lost,
           result->trials);
    printf("latency       p50 %.1f us, p99 %.1f us, p99.9 %.1f us\n", latency_us(result, 0.5),
           latency_us(result, 0.99), latency_us(result, 0.999));
    print_rate("flat out", result, result->flat_out_rate);
    print_rate("PCIe ceiling", result, result->ceiling_rate);
    printf("checked       the counts for all %llu packets:", result->packets);
    const char *verdict;
    json_t *count;
    json_object_foreach (json_object_get(result->stats, "packets"), verdict, count)
        if (json_integer_value(count) && strcmp(verdict, "received") != 0)
            printf(" %s %.2f%%", verdict, 100 * json_number_value(count) / (double)result->packets);
    putchar('\n');
}

void bench_print(const struct bench_request *request, const struct bench_result *result) {
    if (request->json)
        print_json(request, result);
    else
        print_text(request, result);
}
