#include "daemon/supervisor/predecessor.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct handover handover = {.channel = -1};

static bool await(enum handover_step step, struct error *error) {
    return handover.channel < 0 || handover_receive(handover.channel, error) == step ||
           fail(error, "the old daemon has ended in the middle of the upgrade");
}

// systemd waits for a main process to stop only if that is its own child, as an orphan becomes.
static bool become_orphan(struct error *error) {
    pid_t child = fork();
    if (child > 0)
        _exit(EXIT_OK);
    return child == 0 || fail(error, "cannot fork: %s", strerror(errno));
}

bool predecessor_find(struct error *error) {
    const char *json = getenv(HANDOVER_VARIABLE);
    if (!json)
        return true;
    if (!handover_decode(json, &handover, error) || !become_orphan(error))
        return false;
    char pid[16];
    snprintf(pid, sizeof pid, "%d", getpid());
    if (getenv("LISTEN_FDS")) // the sockets that systemd passed are now this process's
        setenv("LISTEN_PID", pid, true);
    handover_send(handover.channel, STEP_FORKED, pid);
    return true;
}

struct handover *predecessor_handover(void) {
    return handover.channel >= 0 ? &handover : NULL;
}

bool predecessor_await_queues(struct error *error) {
    if (handover.channel >= 0)
        handover_send(handover.channel, STEP_PREPARED, NULL);
    return await(STEP_QUEUES_FREE, error);
}

bool predecessor_await_state(struct error *error) {
    return await(STEP_STATE_FREE, error);
}

void predecessor_dismiss(void) {
    struct error ignored;
    if (handover.channel < 0)
        return;
    handover_send(handover.channel, STEP_READY, NULL);
    await(STEP_DONE, &ignored);
    close(handover.channel);
    handover.channel = -1;
}

int predecessor_report(const struct error *error, enum exit_status status) {
    report(error, status);
    if (handover.channel >= 0) {
        log_queue_flush(); // the answer may be SIGKILL
        handover_send(handover.channel, status == EXIT_USAGE ? STEP_REFUSED : STEP_FAILED,
                      error->text);
    }
    return status;
}
