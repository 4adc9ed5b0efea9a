// A spec: the parsed configuration, and the program that daemon/compile builds from it.
#pragma once

#include "daemon/base/sample.h"
#include "daemon/config/device_request.h"
#include "daemon/config/sets.h"
#include "daemon/config/taps.h"
#include "kernels/abi/engine_state.h"
#include "kernels/abi/program.h"

struct port_spec {
    const char *name;
    struct place place;
    const struct driver *driver;
    const char *interface;   // the Linux interface, if the driver uses one
    const struct node *node; // the port as written, which a reload compares
    void *options;           // the driver's struct of options
    const char *summary;     // those options in words, for the plan
    u32 queues, mtu;         // 0 where the spec leaves them to the driver
    bool in_pool;            // its driver takes its buffers from the ports' common pool
    bool drop_unmatched;
    bool passive;  // it never sends, and its pipelines only report their verdicts
    bool receives; // false for a port that only sends
    bool forwarded_to;
    u32 forwards_to;    // a bit for each port that its pipelines forward to
    bool is_egress;     // a pipeline forwards to it, or answers on it
    bool sends_on_time; // its packets may carry a send time
    u32 copies_from;    // a bit for each port that forwards to it but cannot share its buffers
    bool responds;      // it has a respond stage, so its bounce slots hold whole frames
    u32 page_mtu;       // the MTU that its longest HTTP page needs
    bool takes_all;     // a pipeline from it has no `match`
};

// What a scheduled pipeline needs at start-up. Its index in the spec is that of its timed queue.
struct schedule_spec {
    const char *pipeline;
    u32 port;
    u32 limit;
};

// The names behind the numbers in a packet's outcome.
struct stage_names {
    const char *label;
    const char **rules;
    // For each rule, as the spec gives it: nxdomain, say, is compiled to reset.
    const char **actions;
    const struct rule_list **lists; // for each rule, with an audit log; see compile/rule_lists.h
};

struct pipeline_names {
    const char *name;
    u32 from;
    struct stage_names stages[MAX_STAGES];
};

enum stop_mode { STOP_DROP, STOP_BYPASS, STOP_LINK_DOWN };

struct spec {
    struct arena arena;
    u32 references; // in addition to the first
    const char *path;
    const struct file_use *sources;          // the spec, its lists and its pages
    const struct file_use *inputs, *outputs; // the files that `run` opens
    const struct list_size *lists;           // sorted by name
    size_t list_count;
    struct device_request device;
    enum engine_mode on_failure;
    enum stop_mode on_stop;
    bool downs_partners;
    u64 stall_timeout_ns;
    u32 flows; // 0 where the spec leaves it to the engine
    u64 flow_timeout_ns;
    u32 port_count, pipeline_count;
    struct port_spec ports[MAX_PORTS];
    struct pipeline_names pipelines[MAX_PIPELINES];
    u32 schedule_count;
    struct schedule_spec schedules[MAX_SCHEDULES];
    struct taps_spec taps;
    u32 set_count;
    struct set_spec sets[MAX_SETS]; // in the order of the program's

    // What the compiler adds.
    struct program *program;
    u32 steering_bytes;            // the start of the program that holds the pipelines' matches
    const struct sample *counters; // what each of the program's counters is called
    const char *plan;              // the pipelines, in words
    const char **warnings;
    size_t warning_count;
};

// Adds a reference, which spec_free must release on the same thread.
struct spec *spec_retain(struct spec *spec);
void spec_free(struct spec *spec);
// spec_free, in the form that a struct cleanup takes.
void spec_clean_up(void *spec);

extern const char *const failure_mode_names[];
// The keys of `engine`, which fill a struct spec.
extern const struct config_option engine_options[];
// The keys of `schedule` that fill a struct schedule_spec.
extern const struct config_option schedule_spec_options[];

// Returns -1, with an error that lists the ports, if there is none of that name.
int spec_find_port(const struct spec *spec, const char *name, struct error *error);

// Two ports are partners if one forwards to the other, and neither exchanges packets with a third
// or forwards to itself. Returns -1 for a port without one.
int spec_find_partner(const struct spec *spec, u32 port);

// The index of the port that a key names, or 0 after an error.
u32 read_port(const struct option_value *value, const struct spec *spec);
