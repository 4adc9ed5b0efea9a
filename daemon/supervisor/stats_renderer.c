#include "daemon/supervisor/stats_renderer.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "daemon/base/loop_timer.h"
#include "daemon/base/threads.h"

enum { POLL_US = 500 };

struct rendering {
    struct thread thread;
    struct spec *spec; // which holds the snapshot's names
    struct snapshot snapshot;
    snapshot_printer *print;
    char *text;
    size_t length;
    u64 began_ns;
    atomic_bool done;
};

struct stats_renderer {
    struct daemon *daemon;
    rendered_handler *on_rendered;
    ready_handler *on_ready;
    void *context;
    sd_event_source *timer;
    enum { READY, RENDERING, RESTING } phase;
    struct rendering rendering;
};

static void *render(void *argument) {
    struct rendering *self = argument;
    FILE *out = open_memstream(&self->text, &self->length);
    bool ok = out && self->print(&self->snapshot, out);
    if (out && (fclose(out) != 0 || !ok)) {
        free(self->text);
        self->text = NULL;
    }
    self->done = true;
    return NULL;
}

static void end_rendering(struct rendering *rendering) {
    thread_join(&rendering->thread);
    snapshot_free(&rendering->snapshot);
    spec_free(rendering->spec);
}

static int advance(sd_event_source *source, uint64_t now_us, void *context) {
    (void)source;
    (void)now_us;
    struct stats_renderer *self = context;
    struct rendering *rendering = &self->rendering;
    if (self->phase != RENDERING) {
        self->phase = READY;
        self->on_ready(self->context);
    } else if (!rendering->done) {
        loop_timer_set(self->timer, POLL_US);
    } else {
        end_rendering(rendering);
        self->phase = RESTING;
        loop_timer_set(self->timer, (monotonic_ns() - rendering->began_ns) / NS_PER_US);
        self->on_rendered(self->context, rendering->text, rendering->length);
    }
    return 0;
}

bool stats_renderer_is_ready(const struct stats_renderer *self) {
    return self->phase == READY;
}

void stats_renderer_begin(struct stats_renderer *self, snapshot_printer *print) {
    struct rendering *rendering = &self->rendering;
    struct error ignored; // the clients are told
    *rendering = (struct rendering){
        .spec = spec_retain(self->daemon->spec), .print = print, .began_ns = monotonic_ns()};
    rendering->snapshot = daemon_snapshot(self->daemon);
    if (!thread_start(&rendering->thread, "gw-stats", render, rendering, &ignored))
        rendering->done = true;
    self->phase = RENDERING;
    loop_timer_set(self->timer, POLL_US);
}

struct stats_renderer *stats_renderer_create(struct daemon *daemon, rendered_handler *on_rendered,
                                             ready_handler *on_ready, void *context,
                                             struct error *error) {
    struct stats_renderer *self = allocate(1, sizeof *self);
    *self = (struct stats_renderer){.daemon = daemon,
                                    .on_rendered = on_rendered,
                                    .on_ready = on_ready,
                                    .context = context,
                                    .phase = RESTING};
    self->timer = loop_timer_create(daemon->loop, 1, advance, self, error);
    if (self->timer)
        return self;
    free(self);
    return NULL;
}

void stats_renderer_free(struct stats_renderer *self) {
    if (!self)
        return;
    if (self->phase == RENDERING) {
        end_rendering(&self->rendering);
        free(self->rendering.text);
    }
    sd_event_source_disable_unref(self->timer);
    free(self);
}
