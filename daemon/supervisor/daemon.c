#include "daemon/supervisor/daemon.h"

#include <malloc.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "daemon/observe/consumers.h"
#include "daemon/observe/observer.h"
#include "daemon/ports/driver.h"
#include "daemon/ports/links.h"
#include "daemon/ports/partners.h"
#include "daemon/supervisor/control.h"
#include "daemon/supervisor/guardian.h"
#include "daemon/supervisor/health.h"
#include "daemon/supervisor/notifier.h"
#include "daemon/supervisor/predecessor.h"
#include "daemon/supervisor/reload.h"
#include "daemon/supervisor/sets.h"
#include "daemon/supervisor/start.h"
#include "daemon/supervisor/stats_server.h"
#include "daemon/supervisor/upgrade.h"
#include "lib/threads.h"

enum { TICK_US = 10 * 1000, TICKS_FOR_PORTS = 5, DRAIN_MS = 200 };

struct supervisor {
    struct daemon daemon;
    const struct daemon_options *options;
    struct guardian *guardian;
    struct control *control;
    struct stats_server *server;
    u64 status_ns, status_received; // when the last status line was sent, and its packet count
    sd_event_source *tick;
    u32 ticks;
    u64 unbound_before; // the packets that had found no socket when an upgrade began
    struct left_mirror left_mirror;
    bool failed;
    struct error error; // the first failure
};

struct snapshot daemon_snapshot(const struct daemon *daemon) {
    struct snapshot snapshot = snapshot_take(daemon->spec, daemon->engine, &daemon->ports);
    snapshot_add_engine(&snapshot, daemon->engine, &daemon->ports);
    reloader_report(daemon->reloader, &snapshot.samples);
    sets_report(daemon->sets, daemon->spec, &snapshot.samples);
    health_report(daemon, &snapshot.samples);
    observer_report(daemon->observer, &snapshot.samples);
    consumers_report(daemon->consumers, &snapshot.samples);
    return snapshot;
}

static bool update_links(struct supervisor *self, struct error *error) {
    if (!links_update(&self->daemon.ports, mnl_socket_get_fd(self->daemon.link_events), error))
        return false;
    partners_update(&self->daemon.ports);
    return true;
}

static int on_link_event(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                         void *context) {
    struct supervisor *self = context;
    link_events_read(self->daemon.link_events, &self->daemon.ports);
    self->failed = !update_links(self, &self->error);
    return self->failed ? sd_event_exit(self->daemon.loop, 0) : 0;
}

// Sends the line that `systemctl status` shows, once a second.
static void refresh_status(struct supervisor *self) {
    const struct daemon *daemon = &self->daemon;
    u64 now = monotonic_ns();
    if (now - self->status_ns < NS_PER_S || !notifier_has_manager())
        return;
    struct snapshot snapshot = snapshot_take(daemon->spec, daemon->engine, &daemon->ports);
    u64 received = snapshot_received(&snapshot);
    double rate =
        (double)(received - self->status_received) * NS_PER_S / (double)(now - self->status_ns);
    char status[256];
    snprintf(status, sizeof status,
             "STATUS=On the %s: %.0f packets/s; %llu received, %llu forwarded, %llu dropped",
             device_kind_name(snapshot.device), rate, received,
             snapshot_verdicts(&snapshot, VERDICT_FORWARD),
             snapshot_verdicts(&snapshot, VERDICT_DROP));
    notifier_send(status);
    snapshot_free(&snapshot);
    self->status_ns = now;
    self->status_received = received;
}

// The links are polled as well as subscribed to: DPDK has no events, and Linux announces a carrier
// up to a second late. Once all capture files have ended, the engine drains with no time limit.
static bool poll_ports(struct supervisor *self, struct error *error) {
    struct daemon *daemon = &self->daemon;
    enum port_progress progress = ports_check(&daemon->ports, error);
    if (progress == PORT_FINISHED)
        engine_drain(daemon->engine);
    stats_server_run(self->server); // for its timeouts
    refresh_status(self);
    upgrade_check_time(daemon->upgrade);
    return progress != PORT_FAILED && update_links(self, error);
}

static int on_tick(sd_event_source *source, UNUSED uint64_t now_us, void *context) {
    struct supervisor *self = context;
    struct daemon *daemon = &self->daemon;
    self->failed = !health_watch(daemon, &self->error) ||
                   (self->ticks++ % TICKS_FOR_PORTS == 0 && !poll_ports(self, &self->error));
    if (self->failed)
        return sd_event_exit(daemon->loop, 0);
    engine_count_flows(daemon->engine);
    if (engine_drained(daemon->engine))
        return sd_event_exit(daemon->loop, 0);
    sd_event_source_set_time(source, monotonic_ns() / NS_PER_US + TICK_US);
    return sd_event_source_set_enabled(source, SD_EVENT_ONESHOT);
}

// Signals now wait for the event loop, so that set-up is never cut short and is always undone.
static void block_signals(void) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
}

void daemon_reload(struct daemon *daemon, int client, bool force) {
    upgrade_cancel(daemon->upgrade, "a reload has been asked for meanwhile");
    reloader_ask(daemon->reloader, client, force);
}

static int on_hangup(UNUSED sd_event_source *source, UNUSED const struct signalfd_siginfo *signal,
                     void *context) {
    daemon_reload(context, -1, false);
    return 0;
}

// A signal without a handler ends the loop.
static bool make_loop(struct supervisor *self, struct error *error) {
    int status = sd_event_new(&self->daemon.loop);
    if (status >= 0)
        status = sd_event_add_signal(self->daemon.loop, NULL, SIGTERM, NULL, NULL);
    if (status >= 0)
        status = sd_event_add_signal(self->daemon.loop, NULL, SIGINT, NULL, NULL);
    if (status >= 0)
        status = sd_event_add_signal(self->daemon.loop, NULL, SIGHUP, on_hangup, &self->daemon);
    if (status >= 0)
        status =
            sd_event_add_io(self->daemon.loop, NULL, mnl_socket_get_fd(self->daemon.link_events),
                            EPOLLIN, on_link_event, self);
    if (status >= 0)
        status = sd_event_add_time_relative(self->daemon.loop, &self->tick, CLOCK_MONOTONIC, 0,
                                            1000, on_tick, self);
    if (status >= 0) // it feeds the watchdog, so it goes before any client
        status = sd_event_source_set_priority(self->tick, SD_EVENT_PRIORITY_IMPORTANT);
    return status >= 0 || fail(error, "cannot set up the event loop: %s", strerror(-status));
}

static bool start(struct supervisor *self, struct handover *handover, struct error *error) {
    struct daemon *daemon = &self->daemon;
    const char *runtime_dir = self->options->runtime_dir;
    if (!(handover ? start_from(daemon, self->options, handover, error)
                   : start_afresh(daemon, self->options, self->guardian, error)) ||
        !make_loop(self, error) || !sets_start(daemon->sets, daemon, error))
        return false;
    daemon->reloader = reloader_create(daemon, error);
    self->control = daemon->reloader ? control_start(daemon, runtime_dir, error) : NULL;
    if (!self->control || !observer_start(daemon->observer, daemon->loop, error))
        return false;
    // Last, so that stats.sock means "ready".
    self->server = stats_server_start(daemon, runtime_dir, error);
    return self->server;
}

// Returns whether the workers have ended.
static bool drain(struct supervisor *self) {
    struct daemon *daemon = &self->daemon;
    struct error error;
    engine_drain(daemon->engine);
    u64 deadline = monotonic_ns() + DRAIN_MS * NS_PER_MS;
    while (!engine_drained(daemon->engine) && engine_check(daemon->engine, &error)) {
        if (monotonic_ns() > deadline) {
            log_warning("packets were still waiting after %d ms, and are given up", DRAIN_MS);
            break;
        }
        sleep_ns(NS_PER_MS);
    }
    bool ended = engine_stop(daemon->engine);
    if (ended)
        reloader_settle(daemon->reloader);
    if (!self->failed && !engine_check(daemon->engine, &error))
        log_warning("the workers failed while stopping: %s", error.text);
    return ended;
}

static void stop_traffic(struct supervisor *self) {
    struct daemon *daemon = &self->daemon;
    struct upgrade *upgrade = daemon->upgrade;
    for (u32 i = 0; i < daemon->ports.count; i++)
        nic_losses_read(&daemon->ports.all[i], true);
    if (upgrade->is_due) {
        self->unbound_before = ports_count_unbound(&daemon->ports);
        ports_bar(&daemon->ports);
    } else {
        upgrade_cancel(upgrade, "the daemon is stopping");
        log_event("stopping", "stopping");
        notifier_send("STOPPING=1\nSTATUS=");
        ports_stop(&daemon->ports);
    }
    if (drain(self) && upgrade->is_due) {
        ports_finish_queues(&daemon->ports);
        ports_release_queues(&daemon->ports);
        handover_send(upgrade->channel, STEP_QUEUES_FREE, NULL);
    }
    snapshot_print_summary(daemon->spec, daemon->engine, &daemon->ports);
}

static void serve(struct supervisor *self) {
    const struct engine *engine = self->daemon.engine;
    u32 workers = engine_worker_count(engine);
    if (engine_device(engine)->kind == DEVICE_GPU)
        log_info("using %u of the GPU's %u multiprocessors", engine_multiprocessors(engine),
                 engine_device(engine)->all_multiprocessors);
    log_event("ready", "ready, with %u worker%s", workers, plural(workers));
    notifier_send("READY=1");
    sd_event_loop(self->daemon.loop);
    stop_traffic(self);
}

static void close_all_but_ports(struct supervisor *self, struct error *error) {
    struct daemon *daemon = &self->daemon;
    if (daemon->engine && !engine_stop(daemon->engine)) { // it may still use all its memory
        fail(error, "the kernel does not end");
        predecessor_report(&self->error, EXIT_RUNTIME);
        log_queue_flush();
        _exit(EXIT_RUNTIME);
    }
    consumers_stop(daemon->consumers);
    control_stop(self->control);
    sets_stop(daemon->sets);
    reloader_free(daemon->reloader);
    sd_event_source_disable_unref(self->tick);
    sd_event_unref(daemon->loop);
    stats_server_stop(self->server);
    if (daemon->upgrade->is_due)
        self->left_mirror = engine_leave_files(daemon->engine);
    engine_free(daemon->engine);
    engine_free(daemon->health.failed_engine);
    observer_stop(daemon->observer);
    if (daemon->link_events)
        mnl_socket_close(daemon->link_events);
}

// Returns whether the successor runs. The ports close only afterwards, so that the interfaces stay
// promiscuous and in their multicast groups.
static bool make_way(struct supervisor *self) {
    struct ports *ports = &self->daemon.ports;
    struct error ignored;
    observer_close(self->daemon.observer);
    bool succeeded = upgrade_finish(self->daemon.upgrade);
    if (succeeded)
        guardian_dismiss(self->guardian);
    left_mirror_close(&self->left_mirror);
    u64 lost = ports_count_unbound(ports) - self->unbound_before;
    log_info("%llu packet%s lost while the ports changed hands%s", lost, plural(lost),
             succeeded ? "" : "; more are lost, uncounted, until they are open again");
    ports_set_restores(ports, false);
    ports_close(ports, &ignored);
    return succeeded;
}

// A bypass needs the interfaces as they are, and links that are to be down must not come up first.
static bool close_ports(struct daemon *daemon, struct error *error) {
    if (daemon->spec->on_stop == STOP_BYPASS)
        ports_set_restores(&daemon->ports, false);
    if (daemon->spec->on_stop != STOP_LINK_DOWN)
        partners_release(&daemon->ports);
    return ports_close(&daemon->ports, error);
}

// One life of the ports and the engine. Returns whether the daemon must take its ports back.
static bool run_once(struct supervisor *self, struct handover *handover) {
    struct daemon *daemon = &self->daemon;
    struct spec *first_spec = spec_retain(daemon->spec); // the ports refer to it
    self->failed = !start(self, handover, &self->error);
    if (handover) {
        takeover_close(&handover->takeover);
        if (!self->failed || handover->channel < 0)
            ports_set_restores(&daemon->ports, true);
    }
    if (!self->failed) {
        predecessor_dismiss();
        guardian_arm(self->guardian);
        serve(self);
    }

    struct error later;
    struct error *error = self->failed ? &later : &self->error;
    close_all_but_ports(self, error);
    bool goes_on = false;
    if (daemon->upgrade->is_due) {
        goes_on = !make_way(self);
    } else {
        self->failed |= !close_ports(daemon, error);
        observer_close(daemon->observer);
    }
    spec_free(first_spec);
    return goes_on;
}

int daemon_run(struct spec *spec, const struct daemon_options *options) {
    struct upgrade upgrade;
    struct guardian guardian = {0};
    struct sets sets = {.state_dir = options->state_dir};
    struct handover *handover = predecessor_handover();
    struct supervisor fresh = {.options = options,
                               .guardian = &guardian,
                               .daemon = {.state_dir = options->state_dir,
                                          .runtime_dir = -1,
                                          .upgrade = &upgrade,
                                          .sets = &sets}};
    struct supervisor self = fresh;
    if (handover && !takeover_suits(&handover->takeover, spec, &self.error))
        return predecessor_report(&self.error, EXIT_USAGE);
    block_signals();
    // Or glibc takes 64 MiB of address space for a thread's heap, or else a page for each block.
    // Under a limit, either can use up what a reload has left for the other threads.
    mallopt(M_ARENA_MAX, 1);
    upgrade_init(&upgrade, options->command_line);
    if (!notifier_open(&self.error) ||
        !guardian_start(&guardian, spec, options->runtime_dir, &self.error))
        return predecessor_report(&self.error, EXIT_RUNTIME);
    self.daemon.spec = spec_retain(spec);
    while (run_once(&self, handover)) {
        fresh.daemon.spec = self.daemon.spec;
        spec_free(self.daemon.other_spec);
        self = fresh;
        handover = &upgrade.handover;
    }
    spec_free(self.daemon.spec);
    spec_free(self.daemon.other_spec);
    sets_free(&sets);
    if (self.daemon.runtime_dir >= 0)
        close(self.daemon.runtime_dir);
    guardian_finish(&guardian);
    return self.failed ? predecessor_report(&self.error, EXIT_RUNTIME) : EXIT_OK;
}
