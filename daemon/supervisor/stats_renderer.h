// Turns a snapshot into text on a thread, since with many rules that takes too long for the loop.
#pragma once

#include "daemon/supervisor/daemon.h"

// Called in the loop. It must free `text`, which is NULL after a failure.
typedef void rendered_handler(void *context, char *text, size_t length);

// Called in the loop when stats_renderer_is_ready has become true again.
typedef void ready_handler(void *context);

struct stats_renderer *stats_renderer_create(struct daemon *daemon, rendered_handler *on_rendered,
                                             ready_handler *on_ready, void *context,
                                             struct error *error);
// Waits for a text that is under way, and discards it.
void stats_renderer_free(struct stats_renderer *renderer);

// After each rendering it rests for as long as that took, so that clients cannot occupy a whole
// core.
bool stats_renderer_is_ready(const struct stats_renderer *renderer);

// Takes a snapshot now, and starts rendering it.
void stats_renderer_begin(struct stats_renderer *renderer, snapshot_printer *print);
