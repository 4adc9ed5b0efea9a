// Keeps a GPU's copies of a program's sets up to date. A set serves one GPU engine at a time.
#pragma once

#include "daemon/engine/engine.h"

struct backend;

// Makes or updates the copies, and points `on_gpu`, the GPU's copy of the program, to them. The
// engine's first program gets new ones, since those of an earlier engine have been freed.
bool set_copies_load(struct backend *gpu, const struct program *program, struct program *on_gpu,
                     bool is_first, struct error *error);

// Puts the changes to the sets in force. On the CPU they already are.
bool engine_update_sets(struct engine *engine, struct error *error);
