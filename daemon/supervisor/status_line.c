#include "daemon/supervisor/status_line.h"

#include "daemon/base/threads.h"
#include "daemon/stats/snapshot.h"

void status_line_refresh(struct status_line *line, const struct daemon *daemon) {
    u64 now = monotonic_ns();
    if (now - line->sent_ns < NS_PER_S || !notifier_has_manager(&daemon->notifier))
        return;
    struct snapshot snapshot = snapshot_take(daemon->spec, daemon->engine, &daemon->ports);
    u64 received = snapshot_received(&snapshot);
    double rate = (double)(received - line->received) * NS_PER_S / (double)(now - line->sent_ns);
    char status[256];
    snprintf(status, sizeof status,
             "STATUS=On the %s: %.0f packets/s; %llu received, %llu forwarded, %llu dropped",
             device_kind_name(snapshot.device), rate, received,
             snapshot_verdicts(&snapshot, VERDICT_FORWARD),
             snapshot_verdicts(&snapshot, VERDICT_DROP));
    notifier_send(&daemon->notifier, status);
    snapshot_free(&snapshot);
    *line = (struct status_line){now, received};
}
