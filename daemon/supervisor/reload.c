#include "daemon/supervisor/reload.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/threads.h"
#include "daemon/spec/changes.h"
#include "daemon/stages/own_state.h"
#include "daemon/taps/tapping.h"

enum { POLL_US = 500, MAX_WAITING_CLIENTS = 64, MOST_WARNINGS_SENT = 20 };

// Records of the old program may still be on their way to a trace for that long.
enum { OLD_SPEC_MS = 2000 };

// Has a thread, so that long lists hold up neither the statistics nor the watchdog.
struct compilation {
    struct thread thread;
    struct spec *running;
    struct spec *spec; // NULL if it is refused
    u32 *heirs;
    struct error error;
    atomic_bool done;
};

struct reloader {
    struct daemon *daemon;
    sd_event_source *timer;
    struct compilation *compilation; // NULL between reloads
    bool switching;
    bool asked;
    struct vector asking, answered_next; // of int: clients of the next reload, and of this one
    u64 switched_ns;
    u64 accepted, refused;
};

static void *compile(void *argument) {
    struct compilation *self = argument;
    self->spec = spec_load(self->running->path, &self->error);
    if (self->spec && spec_may_replace(self->running, self->spec, &self->error) &&
        own_state_inherit(self->spec, self->running, &self->error)) {
        self->heirs = spec_counter_heirs(self->running, self->spec);
        self->spec->program->generation = self->running->program->generation + 1;
    } else {
        spec_free(self->spec);
        self->spec = NULL;
    }
    self->done = true;
    return NULL;
}

static void answer_all(struct vector *clients, enum exit_status status,
                       const char *const *messages) {
    for (size_t i = 0; i < VECTOR_COUNT(clients, int); i++) {
        control_answer(((int *)clients->data)[i], status, messages);
        close(((int *)clients->data)[i]);
    }
    vector_free(clients);
}

static void end_reload(struct reloader *self) {
    spec_free(self->compilation->running);
    free(self->compilation->heirs);
    free(self->compilation);
    self->compilation = NULL;
    self->switching = false;
}

static void refuse(struct reloader *self, enum exit_status status) {
    const char *cause = self->compilation->error.text;
    self->refused++;
    log_warning("the reload is refused, and the old spec stays in force: %s", cause);
    answer_all(&self->answered_next, status, WORDS(cause, "the old spec stays in force"));
    spec_free(self->compilation->spec);
    end_reload(self);
}

static void forget_neighbour(struct daemon *daemon) {
    tapping_catch_up(daemon->tapping);
    spec_free(daemon->neighbour);
    daemon->neighbour = NULL;
}

static void begin_switch(struct reloader *self) {
    struct daemon *daemon = self->daemon;
    struct compilation *compilation = self->compilation;
    struct spec *spec = compilation->spec;
    thread_join(&compilation->thread);
    if (!spec || !ports_allow(&daemon->ports, spec, &compilation->error)) {
        refuse(self, EXIT_USAGE);
    } else if (!engine_load_next(daemon->engine, spec->program, &compilation->error) ||
               !ports_begin_steering(&daemon->ports, spec, &compilation->error)) {
        refuse(self, EXIT_RUNTIME);
    } else {
        forget_neighbour(daemon);
        daemon->neighbour = spec;
        self->switching = true;
    }
}

static void try_switch(struct reloader *self) {
    struct daemon *daemon = self->daemon;
    if (!engine_switch(daemon->engine, self->compilation->heirs))
        return;
    struct spec *spec = self->compilation->spec;
    ports_end_steering(&daemon->ports, spec);
    daemon->neighbour = daemon->spec;
    daemon->spec = spec;
    self->switched_ns = monotonic_ns();
    self->accepted++;

    struct arena arena = {0};
    const char *messages[MOST_WARNINGS_SENT + 1] = {0};
    for (size_t i = 0; i < spec->warning_count; i++) {
        log_warning("%s", spec->warnings[i]);
        if (i < MOST_WARNINGS_SENT)
            messages[i] = arena_format(&arena, "warning: %s", spec->warnings[i]);
    }
    log_event("reloaded", "reloaded %s", spec->path);
    answer_all(&self->answered_next, EXIT_OK, messages);
    arena_free(&arena);
    end_reload(self);
}

static void begin_reload(struct reloader *self) {
    struct compilation *compilation = self->compilation = allocate(1, sizeof *compilation);
    compilation->running = spec_retain(self->daemon->spec);
    self->asked = false;
    self->answered_next = self->asking;
    self->asking = (struct vector){0};
    if (!thread_start(&compilation->thread, "gw-compiler", compile, compilation,
                      &compilation->error))
        refuse(self, EXIT_RUNTIME);
}

static void wake_in(struct reloader *self, u64 delay_us) {
    sd_event_source_set_time_relative(self->timer, delay_us);
    sd_event_source_set_enabled(self->timer, SD_EVENT_ONESHOT);
}

static int advance(sd_event_source *source, uint64_t now_us, void *context) {
    (void)source;
    (void)now_us;
    struct reloader *self = context;
    if (self->compilation && self->compilation->done && !self->switching)
        begin_switch(self);
    if (self->switching)
        try_switch(self);
    if (!self->compilation && self->asked)
        begin_reload(self);
    if (self->compilation) {
        wake_in(self, POLL_US);
    } else if (monotonic_ns() - self->switched_ns < OLD_SPEC_MS * NS_PER_MS) {
        wake_in(self, OLD_SPEC_MS * 1000ULL);
    } else {
        forget_neighbour(self->daemon);
        malloc_trim(0);
    }
    return 0;
}

void reloader_ask(struct reloader *self, int client) {
    if (client >= 0 && VECTOR_COUNT(&self->asking, int) == MAX_WAITING_CLIENTS) {
        control_answer(client, EXIT_RUNTIME, WORDS("64 reloads are waiting already"));
        close(client);
    } else if (client >= 0) {
        vector_append(&self->asking, &client, sizeof client);
    }
    self->asked = true;
    wake_in(self, 0);
}

void reload_handle(struct daemon *daemon, const json_t *request, int client) {
    (void)request;
    reloader_ask(daemon->reloader, client);
}

void reloader_settle(struct reloader *self) {
    if (self && self->switching)
        try_switch(self);
}

struct reloader *reloader_create(struct daemon *daemon, struct error *error) {
    struct reloader *self = allocate(1, sizeof *self);
    self->daemon = daemon;
    int status = sd_event_add_time_relative(daemon->loop, &self->timer, CLOCK_MONOTONIC, 0, 1,
                                            advance, self);
    if (status >= 0)
        return self;
    fail(error, "cannot set up the event loop: %s", strerror(-status));
    free(self);
    return NULL;
}

// A compilation that is still running is left to the end of the process, which must not wait for
// it.
void reloader_free(struct reloader *self) {
    if (!self)
        return;
    answer_all(&self->answered_next, EXIT_RUNTIME, WORDS("the daemon is stopping"));
    answer_all(&self->asking, EXIT_RUNTIME, WORDS("the daemon is stopping"));
    if (self->compilation && self->compilation->done && !self->switching) {
        thread_join(&self->compilation->thread);
        spec_free(self->compilation->spec);
        end_reload(self);
    }
    sd_event_source_disable_unref(self->timer);
    free(self);
}

void reloader_report(const struct reloader *self, struct vector *samples) {
    static const struct metric metric = {
        "reloads_total", "Reloads, by their result.", "reloads/*", {"result"}};
    struct sample both[] = {{&metric, {"accepted"}, self->accepted},
                            {&metric, {"refused"}, self->refused}};
    vector_append(samples, both, sizeof both);
}
