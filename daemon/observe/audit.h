// The audit log: a line of JSON for each rule that a packet hit. Only the supervisor's loop can
// name the rules, so it prints the lines, and a spool writes them.
#pragma once

#include "daemon/observe/reader.h"
#include "daemon/observe/spool.h"

struct audit {
    struct spec_lookup specs;
    struct tap_reader *reader;
    struct tap_stats *stats;
    struct spool *file;
};

// Stops at `enough` records, and returns whether more may be waiting.
bool audit_serve(struct audit *audit, u32 enough);
