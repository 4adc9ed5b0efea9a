// What a spec says about the files that the taps write. All of it is fixed at the start.
#pragma once

#include <stdio.h>

#include "daemon/config/reader.h"

enum { MAX_CAPTURE_FILES = 16 };

#define SPOOL_KEYS "file", "rotate_size", "rotate_time", "keep"

// A 0 sets no limit.
struct spool_spec {
    const char *path;
    u64 rotate_bytes, rotate_ns;
    u32 keep; // rotated files
};

struct taps_spec {
    u32 capture_count;
    struct spool_spec captures[MAX_CAPTURE_FILES];
    struct spool_spec audit;
    u32 audit_actions; // a bit for each; 0 without an audit log
};

// `node` may be NULL.
void read_audit(struct reader *reader, struct taps_spec *taps, const struct node *node);

// Returns the file's index. Stages that name the same file share it.
u32 read_capture_file(struct reader *reader, struct taps_spec *taps, const struct node *options);

// For the plan.
void describe_spool(const struct spool_spec *spool, FILE *plan);
void describe_audit(const struct taps_spec *taps, FILE *plan);

// Returns what differs, in words, or NULL where one spec can take over from the other.
const char *taps_spec_difference(const struct taps_spec *a, const struct taps_spec *b);
