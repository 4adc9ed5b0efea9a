// The model as a whole: its settings, its devices and its verdicts.
#pragma once

#include "tests/mlx5/model/bytes.h"

#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC visibility push(hidden)

enum { PAGE_BYTES = 4096, LARGEST_MTU = 9978, LARGEST_FRAME = LARGEST_MTU + 18 };
enum { MOST_DEVICES = 16, MOST_RECEIVE_QUEUES = 1024, BURST = 64 };

struct counters {
    uint64_t arrived, delivered, to_kernel, out_of_buffer, rx_too_long, rx_oversize, rx_errors;
    uint64_t sent, tx_errors, tx_flushed, waits, doorbells, recoveries, most_cqes, most_wqes;
    uint64_t last_wait_ns, umems, most_masks, demoted_flows;
    uint64_t packed, inlined, compressed;
    uint64_t delivered_by_queue[MOST_RECEIVE_QUEUES];
    unsigned receive_queues;
    bool read_done, gpu_memory, relaxed_ordering;
};

struct device {
    const char *interface, *wire_name, *read_path, *write_path, *cable_name, *pause_file;
    const char *reset_file;
    long long laps, rx_error_every, tx_error_every, clock_ahead_ms, clock_ppm;
    int lossy, needs_inline, wait_on_time, real_time_clock, q_counters, dmabuf, peermem, nc_uar;
    int pre_hopper, free_running_sends, silent, pause_frames, multi_packet, compression;
    int fails_before_reset;

    struct ibv_device verbs;
    struct device *cable;
    struct wire *wire;
    struct flow *flows; // best priority first
    unsigned frame_limit;
    bool is_dead; // it has been reset
    uint64_t frames_placed, frames_tried, receive_paused_until;
    struct counters count;
};

struct model {
    struct device devices[MOST_DEVICES];
    unsigned device_count;
    long long seed, fail_call;
    int delays;
    const char *start_file, *report_path;

    long long calls, live_objects;
    const char *failed_call;
    bool fork_safe;
};

extern struct model model;

// NOLINTBEGIN(bugprone-macro-parentheses): `name` is being declared
#define FOR_EACH_DEVICE(name) \
    for (struct device *name = model.devices; name < model.devices + model.device_count; name++)
// NOLINTEND(bugprone-macro-parentheses)

// One lock covers everything. LOCKED holds it until the end of the enclosing block.
int model_lock(void);
void model_unlock(const int *unused);
#define LOCKED __attribute__((cleanup(model_unlock), unused)) int locked = model_lock()

// Whether a library call is waiting for the lock, which the NIC thread would otherwise hog.
bool model_is_wanted(void);

// Counts a set-up call. True, with errno set to `cause`, if it is the one chosen to fail.
bool call_fails(const char *name, int cause);

// Zeroed memory.
void *allocate(size_t count, size_t size);

// The driver broke a rule: exits with status 70.
__attribute__((noreturn, format(printf, 2, 3))) void violation(int rule, const char *format, ...);

// The model cannot go on, through no fault of the driver: exits with status 71.
__attribute__((noreturn, format(printf, 1, 2))) void fatal(const char *format, ...);

#define REQUIRE(condition, rule, ...) ((condition) ? (void)0 : violation(rule, __VA_ARGS__))

// Loads the configuration and opens the wires, unless that has been done.
void power_on(void);
// Makes the device dead if its reset_file has appeared, and tells its contexts.
void check_for_reset(struct device *device);

void config_load(void);
void report_write(const char *violation_text);
void sysfs_create(void);
void sysfs_remove(void);

#pragma GCC visibility pop
