// What a spec says about the files that the taps write. A reload may change none of it.
#pragma once

#include "daemon/config/options.h"
#include "kernels/abi/taps.h"

enum { MAX_CAPTURE_FILES = 16 };

// A file that is rotated. 0 means no limit.
struct spool_spec {
    const char *path;
    u64 rotate_bytes, rotate_ns;
    u32 keep;              // rotated files
    bool keeps_by_default; // so `keep` counts full files, of those begun under that default
};

enum audit_format { AUDIT_FORMAT_JSON, AUDIT_FORMAT_EVE };

struct taps_spec {
    u32 capture_count;
    struct spool_spec captures[MAX_CAPTURE_FILES];
    struct spool_spec audit;
    enum audit_format audit_format;
    u32 audit_rate;    // lines a second
    u32 audit_events;  // a bit for each enum audit_event; 0 without an audit log
    u32 audit_actions; // a bit for each enum action whose hits are logged
    u32 named_events;  // those of the events that the spec has asked for by name
    struct place events_place;
};

extern const struct config_option spool_options[]; // fill a struct spool_spec
extern const struct config_option audit_options[]; // fill a struct taps_spec
extern const char *const rule_action_names[], *const audit_event_names[];

// The reader of the key `audit`, whose field is a struct taps_spec.
void read_audit(const struct option_value *value);

// Returns the file's index. Stages that name the same file share it.
u32 read_capture_file(struct reader *reader, struct taps_spec *taps, const struct node *options);

static inline bool audit_has(const struct taps_spec *taps, enum audit_event event) {
    return taps->audit_events >> event & 1;
}

// For the plan.
void describe_spool(const struct spool_spec *spool, FILE *plan);
void describe_audit(const struct taps_spec *taps, FILE *plan);
