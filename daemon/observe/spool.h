// A rotating file with a thread of its own, so that whoever adds to it never waits for the disk.
#pragma once

#include "daemon/config/taps.h"
#include "daemon/observe/tap.h"

// Each file starts with `header`. Returns NULL on failure. Only `stats` must outlive the spool.
struct spool *spool_open(const struct spool_spec *spec, const struct vector *header,
                         struct tap_stats *stats, struct error *error);

// Adds an item that counts as that many records. It is written whole, or else lost and counted.
void spool_add(struct spool *spool, const void *bytes, size_t length, u32 records);

// Writes what is waiting. It takes NULL.
void spool_close(struct spool *spool);
