// Finds the highest rate that the data plane sustains without loss, from rings in memory.
#pragma once

#include <jansson.h>

#include "daemon/config/spec.h"
#include "tools/bench/load.h"

struct bench_request {
    const struct spec *spec;
    struct device_request device;
    const char *capture; // or NULL to generate frames
    struct traffic_shape shape;
    u32 queues; // 0 for what suits the device
    u32 runs;
    double seconds;
    double rate; // to offer instead of searching, or 0
    bool rate_in_bits;
    bool gpu_memory; // only with mlx5 rings
    bool mlx5_rings;
    bool json;
};

// One search for the rate, or one trial at a given rate.
struct measurement {
    double flat_out_rate; // packets a second, or 0 where a rate was given
    u32 trials;
    struct trial trial; // the last
};

struct bench_result {
    struct device device;
    u32 queues, threads;
    u64 flows; // in a lap, or 0 for a capture
    double mean_frame_bytes;
    double ceiling_rate;      // packets a second, or 0 unless a GPU reads host memory
    struct histogram floor;   // the lowest possible latency; empty unless a GPU reads host memory
    struct measurement *runs; // by rising rate, or by rising latency where a rate was given

    // Over every trial, after the laps that warm up.
    u64 packets;
    u32 reference_queues; // queues whose counters were all compared with the CPU engine's
    struct generated generated;
    bool as_generated;
    struct error difference; // set unless as_generated
    json_t *stats;
};

// These three return the exit status. The first measures the rate, and prints the result.
int bench_run(const struct bench_request *request);
// For a spec with schedules: measures how punctually send descriptors are published, and prints
// that.
int timing_bench_run(const struct bench_request *request);
// Saves the generated frames as a capture, so that other programs can be measured on the same
// traffic.
int bench_save(const struct bench_request *request, const char *path);

void bench_print(const struct bench_request *request, const struct bench_result *result);
