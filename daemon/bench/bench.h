// Finds the highest rate that the data plane sustains without loss, from rings in memory.
#pragma once

#include <jansson.h>

#include "daemon/bench/load.h"
#include "daemon/spec/spec.h"

struct bench_request {
    const struct spec *spec;
    struct device_request device;
    const char *capture; // or NULL to generate frames
    u32 frame_size;
    u32 traffic; // an enum traffic_kind
    u32 queues;  // 0 for what suits the device
    double seconds;
    double rate; // to offer instead of searching, or 0
    bool rate_in_bits;
    bool gpu_memory; // only with mlx5 rings
    bool mlx5_rings;
    bool json;
};

struct bench_result {
    struct device device;
    u32 queues, threads;
    double mean_frame_bytes;
    double flat_out_rate; // packets a second, or 0 where a rate was given
    double ceiling_rate;  // packets a second, or 0 on the CPU
    u32 trials;
    struct trial trial; // the last

    // Over every trial, after the laps that warm up.
    u64 packets, requests_generated;
    json_t *stats;
};

// Prints the result, and returns the exit status.
int bench_run(const struct bench_request *request);

void bench_print(const struct bench_request *request, const struct bench_result *result);
