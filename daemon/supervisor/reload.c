#include "daemon/supervisor/reload.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/base/control_protocol.h"
#include "daemon/base/loop_timer.h"
#include "daemon/base/memory_guard.h"
#include "daemon/compile/compile.h"
#include "daemon/compile/stages/own.h"
#include "daemon/config/list_copies.h"
#include "daemon/config/list_sizes.h"
#include "daemon/load/load.h"
#include "daemon/observe/observer.h"
#include "daemon/supervisor/sets.h"
#include "lib/threads.h"

enum { POLL_US = 500, MAX_WAITING_CLIENTS = 64, MAX_WARNINGS_SENT = 20 };

// The old spec is kept this long, since tap records of its program may still be in the rings.
enum { OLD_SPEC_MS = 2000 };

// Compiling has its own thread, so that long lists delay neither the statistics nor the watchdog.
struct compilation {
    struct thread thread;
    struct spec *running;
    const char *state_dir;
    bool forced;       // lists may have shrunk
    struct spec *spec; // NULL if it is refused
    u32 *counter_map;  // where each running counter continues in the new spec
    bool out_of_memory;
    struct error error;
    atomic_bool done;
};

// The clients that await the outcome of one reload. The array is fixed, so that asking needs no
// memory.
struct clients {
    int sockets[MAX_WAITING_CLIENTS];
    u32 count;
};

struct reloader {
    struct daemon *daemon;
    sd_event_source *timer;
    enum { IDLE, COMPILING, SWITCHING } phase;
    struct compilation compilation;
    bool asked, force_asked;
    struct clients next_clients, current_clients;
    u64 switched_ns;
    u64 accepted, refused;
};

static void compile_and_check(void *context) {
    struct compilation *self = context;
    struct spec *spec = spec_load(self->running->path, &self->error);
    struct cleanup cleanup = {.run = spec_clean_up, .context = spec};
    cleanup_push(&cleanup);
    if (spec && spec_may_replace(self->running, spec, &self->error) &&
        lists_are_settled(spec, &self->error) &&
        (self->forced || lists_have_not_shrunk(self->running, spec, &self->error)) &&
        own_state_inherit(spec, self->running, &self->error)) {
        self->counter_map = spec_counter_successors(self->running, spec);
        spec->program->generation = self->running->program->generation + 1;
        program_keep_flows(spec->program, self->running->program->flow_ports);
        list_copies_save(spec, self->state_dir);
        self->spec = spec;
    } else {
        spec_free(spec);
    }
    cleanup_pop(&cleanup);
}

static void *compile(void *argument) {
    struct compilation *self = argument;
    self->out_of_memory = !memory_guard(compile_and_check, self);
    self->done = true;
    return NULL;
}

static void answer_all(struct clients *clients, enum exit_status status,
                       const char *const *messages) {
    for (u32 i = 0; i < clients->count; i++) {
        control_answer(clients->sockets[i], status, messages);
        close(clients->sockets[i]);
    }
    clients->count = 0;
}

static void end_reload(struct reloader *self) {
    spec_free(self->compilation.running);
    free(self->compilation.counter_map);
    self->phase = IDLE;
}

static void refuse(struct reloader *self, enum exit_status status) {
    const char *cause = self->compilation.error.text;
    spec_free(self->compilation.spec);
    self->refused++;
    log_warning("the reload is refused, and the old spec stays in force: %s", cause);
    answer_all(&self->current_clients, status, WORDS(cause, "the old spec stays in force"));
    end_reload(self);
}

static void free_other_spec(struct daemon *daemon) {
    observer_catch_up(daemon->observer);
    spec_free(daemon->other_spec);
    daemon->other_spec = NULL;
}

// An upper bound of what the switch allocates: the workers' counters in their several copies, and
// the old and the new matches of the pipelines for each port's XDP program.
static size_t switch_bytes(const struct daemon *daemon, const struct spec *next) {
    enum { COUNTER_COPIES = 6 };
    size_t counters = (size_t)engine_worker_count(daemon->engine) * next->program->counter_count;
    size_t matches = (size_t)daemon->spec->steering_bytes + next->steering_bytes;
    return COUNTER_COPIES * counters * sizeof(u64) + (next->port_count + 1) * matches;
}

static void begin_switch(struct reloader *self) {
    struct daemon *daemon = self->daemon;
    struct compilation *compilation = &self->compilation;
    struct spec *spec = compilation->spec;
    thread_join(&compilation->thread);
    if (compilation->out_of_memory || (spec && !memory_has_room(switch_bytes(daemon, spec)))) {
        fail(&compilation->error,
             "out of memory: the new spec and its lists must fit beside the old ones");
        refuse(self, EXIT_RUNTIME);
    } else if (!spec || !ports_allow(&daemon->ports, spec, &compilation->error)) {
        refuse(self, EXIT_USAGE);
    } else if (!sets_attach(daemon->sets, spec, true, &compilation->error) ||
               !engine_load_next(daemon->engine, spec->program, &compilation->error) ||
               !ports_begin_steering(&daemon->ports, spec, &compilation->error)) {
        refuse(self, EXIT_RUNTIME);
    } else {
        free_other_spec(daemon);
        daemon->other_spec = spec;
        self->phase = SWITCHING;
    }
}

static void try_switch(struct reloader *self) {
    struct daemon *daemon = self->daemon;
    if (!engine_switch(daemon->engine, self->compilation.counter_map))
        return;
    struct spec *spec = self->compilation.spec;
    ports_end_steering(&daemon->ports, spec);
    daemon->other_spec = daemon->spec;
    daemon->spec = spec;
    self->switched_ns = monotonic_ns();
    self->accepted++;

    struct error warnings[MAX_WARNINGS_SENT];
    const char *messages[MAX_WARNINGS_SENT + 1] = {0};
    for (size_t i = 0; i < spec->warning_count; i++) {
        log_warning("%s", spec->warnings[i]);
        if (i < MAX_WARNINGS_SENT) {
            fail(&warnings[i], "warning: %s", spec->warnings[i]);
            messages[i] = warnings[i].text;
        }
    }
    if (engine_is_undersized(daemon->engine))
        log_info("the filters share the %u multiprocessors that a spec without filters needed; a "
                 "restart takes more",
                 engine_multiprocessors(daemon->engine));
    log_event("reloaded", "reloaded %s", spec->path);
    answer_all(&self->current_clients, EXIT_OK, messages);
    end_reload(self);
}

static void begin_reload(struct reloader *self) {
    struct compilation *compilation = &self->compilation;
    *compilation = (struct compilation){.running = spec_retain(self->daemon->spec),
                                        .state_dir = self->daemon->state_dir,
                                        .forced = self->force_asked};
    self->phase = COMPILING;
    self->asked = self->force_asked = false;
    self->current_clients = self->next_clients;
    self->next_clients.count = 0;
    if (!thread_start(&compilation->thread, "gw-compiler", compile, compilation,
                      &compilation->error))
        refuse(self, EXIT_RUNTIME);
}

static int advance(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *context) {
    struct reloader *self = context;
    if (self->phase == COMPILING && self->compilation.done)
        begin_switch(self);
    if (self->phase == SWITCHING)
        try_switch(self);
    if (self->phase == IDLE && self->asked)
        begin_reload(self);
    if (self->phase != IDLE) {
        loop_timer_set(self->timer, POLL_US);
    } else if (monotonic_ns() - self->switched_ns < OLD_SPEC_MS * NS_PER_MS) {
        loop_timer_set(self->timer, OLD_SPEC_MS * 1000ULL);
    } else {
        free_other_spec(self->daemon);
        malloc_trim(0);
    }
    return 0;
}

void reloader_ask(struct reloader *self, int client, bool force) {
    if (client >= 0 && self->next_clients.count >= MAX_WAITING_CLIENTS) {
        control_refuse(client, EXIT_RUNTIME, "64 reloads are waiting already");
    } else if (client >= 0) {
        self->next_clients.sockets[self->next_clients.count++] = client;
        self->force_asked |= force;
    }
    self->asked = true;
    loop_timer_set(self->timer, 0);
}

bool reloader_is_busy(const struct reloader *self) {
    return self->asked || self->phase != IDLE;
}

void reloader_settle(struct reloader *self) {
    if (self && self->phase == SWITCHING)
        try_switch(self);
}

struct reloader *reloader_create(struct daemon *daemon, struct error *error) {
    struct reloader *self = allocate(1, sizeof *self);
    self->daemon = daemon;
    self->timer = loop_timer_create(daemon->loop, advance, self, error);
    if (self->timer)
        return self;
    free(self);
    return NULL;
}

// The process must not wait for a compilation that is still running, so the reloader that it writes
// to then stays allocated.
void reloader_free(struct reloader *self) {
    if (!self)
        return;
    answer_all(&self->current_clients, EXIT_RUNTIME, WORDS("the daemon is stopping"));
    answer_all(&self->next_clients, EXIT_RUNTIME, WORDS("the daemon is stopping"));
    sd_event_source_disable_unref(self->timer);
    if (self->phase == COMPILING) {
        if (!self->compilation.done)
            return;
        thread_join(&self->compilation.thread);
        spec_free(self->compilation.spec);
        end_reload(self);
    }
    free(self);
}

void reloader_report(const struct reloader *self, struct vector *samples) {
    static const struct metric metric = {.name = "reloads_total",
                                         .help = "Reloads, by their result.",
                                         .json_path = "reloads/*",
                                         .labels = {"result"}};
    samples_add(samples, &metric, self->accepted, "accepted", NULL);
    samples_add(samples, &metric, self->refused, "refused", NULL);
    list_sizes_report(self->daemon->spec, samples);
}
