// The audit log: it turns the records of packets into lines, sums their repeats, and keeps to its
// rate.
#pragma once

#include "daemon/observe/reader.h"
#include "daemon/observe/tap.h"

struct audit_sink {
    // The line counts as so many events.
    void (*write)(void *context, const char *line, size_t length, u32 events);
    void *context;
};

// Tells the workers what the log needs.
void audit_configure_taps(const struct taps_spec *taps, struct taps_config *config);

// Without `stats` it is for a replay, which has no limit on its rate and the same IDs in every run.
struct audit *audit_create(const struct taps_spec *taps, struct audit_sink sink,
                           struct tap_stats *stats, struct error *error);

// Sets the clock, and writes the sums and flows that are due. Returns true if it stopped at `most`.
bool audit_advance(struct audit *audit, u64 now_ns, u32 most);

// `spec` is that of the program that handled the packet.
void audit_take(struct audit *audit, const struct spec *spec, const struct tap_record *record);

// Writes all that is left, and frees it. It takes NULL.
void audit_finish(struct audit *audit);
