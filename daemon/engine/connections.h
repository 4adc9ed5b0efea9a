// The host's work on the table of connections (kernels/stages/conntrack.h): making it when a
// program first needs it, and keeping it in a file. docs/saved-state.md has the format.
//
// The CPU engine works on the file itself, and a GPU writes each change to it. So a successor has
// nothing to restore: it maps the file, and a GPU copies it in one piece.
#pragma once

#include "daemon/engine/mirror_file.h"
#include "kernels/abi/connection_table.h"
#include "kernels/abi/program.h"

struct engine;

struct connections {
    bool has_started; // a program has been loaded
    bool is_shared;   // the file, with a GPU
    bool is_made;
    u64 clock_offset_ns; // see struct connection_table
    struct connection_table table;
    struct mirror_file file;
    struct region saved;       // `file`'s region, or that of a failed predecessor
    struct region gpu_windows; // unless the backend has reserved them
};

// Call it before running any program.
bool connections_load(struct engine *engine, const struct program *program, struct error *error);

// Call it after the workers have stopped and the backends are closed.
void connections_free(struct connections *self);
