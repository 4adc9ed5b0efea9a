// A file that the user named, or "-" for standard output. No failure to write goes unreported.
#pragma once

#include <stdio.h>

#include "lib/error.h"

// A zeroed struct is closed.
struct output {
    FILE *file;
    const char *path;
};

bool output_open(struct output *output, const char *path, struct error *error);

// Call it straight after writing, while errno holds the cause.
bool output_check(const struct output *output, struct error *error);

// These two do nothing to a closed output.
bool output_flush(const struct output *output, struct error *error);
bool output_close(struct output *output, struct error *error);
