#include "daemon/supervisor/upgrade.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "daemon/base/control_protocol.h"
#include "daemon/engine/mirror_file.h"
#include "daemon/supervisor/notifier.h"
#include "daemon/supervisor/reload.h"
#include "lib/threads.h"

enum { PREPARE_S = 100, START_S = 70, KEEP_ALIVE_MS = 100 };

#define HAS_ENDED "the new program has ended without saying why; see the daemon's log"

void upgrade_init(struct upgrade *self, char **arguments) {
    *self = (struct upgrade){.arguments = arguments};
    if (readlink("/proc/self/exe", self->program, sizeof self->program - 1) < 0)
        snprintf(self->program, sizeof self->program, "%s", arguments[0]);
}

// Returns 0 or an errno.
static int spawn_with(struct upgrade *self, const struct handover *passed,
                      const posix_spawn_file_actions_t *actions) {
    struct vector environment = {0};
    char *own = handover_encode(passed);
    vector_append(&environment, (const void *)&own, sizeof own);
    for (char **entry = environ; *entry; entry++)
        if (strncmp(*entry, HANDOVER_VARIABLE "=", sizeof HANDOVER_VARIABLE) != 0)
            vector_append(&environment, (const void *)entry, sizeof *entry);
    *(char **)vector_extend(&environment, sizeof(char *)) = NULL;
    int cause = posix_spawn(&self->successor, self->program, actions, NULL, self->arguments,
                            (char **)environment.data);
    vector_free(&environment);
    free(own);
    return cause;
}

// Duplicating a descriptor onto itself keeps it open through the exec.
static void pass(posix_spawn_file_actions_t *actions, int fd) {
    posix_spawn_file_actions_adddup2(actions, fd, fd);
}

// The successor must get no descriptor that it does not know of, and libraries open some without
// O_CLOEXEC.
static int spawn(struct upgrade *self, const struct ports *ports, int channel) {
    if (close_range(SD_LISTEN_FDS_START, ~0U, CLOSE_RANGE_CLOEXEC) != 0)
        return errno;
    struct handover passed = self->handover;
    passed.channel = channel;
    ports_describe_sockets(ports, &passed.sockets);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int i = 0, listeners = sd_listen_fds(0); i < listeners; i++)
        pass(&actions, SD_LISTEN_FDS_START + i);
    pass(&actions, passed.channel);
    pass(&actions, passed.runtime_dir);
    for (u32 i = 0; i < passed.takeover.count; i++) {
        pass(&actions, passed.takeover.ports[i].xdp.link);
        pass(&actions, passed.takeover.ports[i].sockets);
    }
    if (passed.sockets.count)
        pass(&actions, passed.sockets.pool);
    for (u32 i = 0; i < passed.sockets.count; i++)
        pass(&actions, passed.sockets.fds[i]);
    int cause = spawn_with(self, &passed, &actions);
    posix_spawn_file_actions_destroy(&actions);
    return cause;
}

// The successor must be gone before its sockets' queues can be bound again. One whose ID is not yet
// known ends by itself, when it finds the channel closed.
static void end_successor(const struct upgrade *self) {
    struct error ignored;
    kill(self->successor, SIGKILL);
    if (self->is_child)
        waitpid(self->successor, NULL, 0);
    while (!self->is_child && handover_receive(self->channel, &ignored) != STEP_NONE) {
    }
}

static void give_up(struct upgrade *self, enum exit_status status, const char *cause) {
    self->messages = sd_event_source_disable_unref(self->messages);
    if (self->successor > 0)
        end_successor(self);
    mirror_file_remove_unpublished(self->state_dir);
    if (self->channel >= 0)
        close(self->channel);
    if (!self->is_due)
        takeover_close(&self->handover.takeover);
    self->successor = 0;
    self->is_due = false;
    log_alarm("upgrade_failed", "the upgrade has failed, and the old daemon goes on: %s", cause);
    control_answer(self->client, status, WORDS(cause, "the old daemon goes on"));
    close(self->client);
}

static int on_message(sd_event_source *source, int fd, UNUSED uint32_t events, void *context) {
    struct upgrade *self = context;
    struct error cause = {HAS_ENDED};
    enum handover_step step = handover_receive(fd, &cause);
    u64 pid;
    if (step == STEP_FORKED && self->is_child && parse_number(cause.text, &pid) && pid > 1 &&
        pid <= INT_MAX) {
        waitpid(self->successor, NULL, 0);
        self->successor = (pid_t)pid;
        self->is_child = false;
        return 0;
    }
    if (step != STEP_PREPARED) {
        give_up(self, step == STEP_REFUSED ? EXIT_USAGE : EXIT_RUNTIME, cause.text);
        return 0;
    }
    sd_event_exit(sd_event_source_get_event(source), 0);
    self->messages = sd_event_source_disable_unref(self->messages);
    self->is_due = true;
    return 0;
}

static bool start_successor(const struct daemon *daemon, struct error *error) {
    struct upgrade *self = daemon->upgrade;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return fail(error, "cannot open a socket: %s", strerror(errno));
    self->channel = ends[0];
    int cause = spawn(self, &daemon->ports, ends[1]);
    close(ends[1]);
    if (!cause)
        cause = -sd_event_add_io(daemon->loop, &self->messages, self->channel, EPOLLIN, on_message,
                                 self);
    return cause <= 0 || fail(error, "cannot start %s: %s", self->program, strerror(cause));
}

static bool describe(const struct daemon *daemon, struct handover *handover, struct error *error) {
    const struct device *device = engine_device(daemon->engine);
    *handover = (struct handover){.channel = -1,
                                  .runtime_dir = daemon->runtime_dir,
                                  .on_gpu = device->kind == DEVICE_GPU,
                                  .why = device->why};
    if (getpid() == 1)
        return fail(error, "the daemon is process 1, and its container would end with it");
    return takeover_describe(&daemon->ports, &handover->takeover, error);
}

void upgrade_ask(struct daemon *daemon, int client) {
    struct upgrade *self = daemon->upgrade;
    struct error error;
    if (self->successor || reloader_is_busy(daemon->reloader)) {
        control_refuse(client, EXIT_RUNTIME, "a reload or another upgrade is under way");
        return;
    }
    if (!describe(daemon, &self->handover, &error)) {
        fail_within(&error, "this upgrade needs a restart");
        control_refuse(client, EXIT_USAGE, error.text);
        return;
    }
    self->client = client;
    self->state_dir = daemon->ports.queue_map.state_dir;
    self->is_child = true;
    self->channel = -1;
    self->deadline_ns = monotonic_ns() + PREPARE_S * NS_PER_S;
    log_info("starting %s, to take over", self->program);
    if (!start_successor(daemon, &error))
        give_up(self, EXIT_RUNTIME, error.text);
}

void upgrade_cancel(struct upgrade *self, const char *cause) {
    self->is_due = false;
    if (self->successor)
        give_up(self, EXIT_RUNTIME, cause);
}

void upgrade_check_time(struct upgrade *self) {
    if (self->successor && monotonic_ns() > self->deadline_ns)
        upgrade_cancel(self, "the new program takes too long to prepare");
}

static bool await_successor(const struct upgrade *self, struct error *error) {
    u64 deadline_ns = monotonic_ns() + START_S * NS_PER_S;
    while (poll(&(struct pollfd){.fd = self->channel, .events = POLLIN}, 1, KEEP_ALIVE_MS) <= 0) {
        notifier_send("WATCHDOG=1");
        if (monotonic_ns() > deadline_ns)
            return fail(error, "the new program has not started within %d s", START_S);
    }
    fail(error, HAS_ENDED);
    return handover_receive(self->channel, error) == STEP_READY;
}

// Signals have waited since the event loop ended, and were meant for whichever daemon runs.
static void pass_on_signals(pid_t successor) {
    static const int signals[] = {SIGTERM, SIGINT, SIGHUP};
    sigset_t pending;
    sigpending(&pending);
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        if (sigismember(&pending, signals[i]))
            kill(successor, signals[i]);
}

bool upgrade_finish(struct upgrade *self) {
    struct error error;
    char words[64];
    handover_send(self->channel, STEP_STATE_FREE, NULL);
    if (!await_successor(self, &error)) {
        give_up(self, EXIT_RUNTIME, error.text);
        return false;
    }
    snprintf(words, sizeof words, "MAINPID=%d", self->successor);
    notifier_send(words);
    handover_send(self->channel, STEP_DONE, NULL);
    close(self->channel);
    pass_on_signals(self->successor);
    takeover_close(&self->handover.takeover);
    snprintf(words, sizeof words, "process %d has taken over", self->successor);
    log_event("upgraded", "%s", words);
    control_answer(self->client, EXIT_OK, WORDS(words));
    close(self->client);
    return true;
}
