#include "tools/bench/watcher.h"

enum { AT_ONCE = 8, QUIET_MS = 100 };

static void offer(struct watcher *self, u64 now_ns) {
    struct timing_tally *tally = &self->tally;
    u32 returned = ring_filled(&self->end.free);
    host_consume(&self->end.free, returned);
    self->returned += returned;
    u32 room = WATCHER_FRAMES - (u32)(self->offered - self->returned);
    u32 count = min_u32(room, AT_ONCE);
    if (self->interval_ns > 0) {
        u64 ticks = (u64)((double)(now_ns - self->start_ns) / self->interval_ns);
        u64 due = later_of(ticks, tally->offered + tally->lost) - tally->offered - tally->lost;
        count = due < count ? (u32)due : count;
        tally->lost += room ? 0 : due;
    }
    for (u32 i = 0; i < count; i++)
        host_end_offer(&self->end, self->frames[self->offered++ % WATCHER_FRAMES],
                       &(struct plain_origin){0});
    host_end_publish_offers(&self->end);
    tally->offered += count;
}

// The descriptor was published between the two looks, and is charged with the later.
static void judge_next(struct watcher *self, const struct sighting *sighting, u32 i) {
    struct timing_tally *tally = &self->tally;
    u64 due_ns = host_end_sent_frame(&self->end, i).origin.send_time_ns;
    if (!due_ns)
        return;
    bool early = sighting->time_ns < due_ns;
    histogram_add(&tally->error, early ? due_ns - sighting->time_ns : sighting->time_ns - due_ns);
    histogram_add(&tally->uncertainty, sighting->since_last_look_ns);
    tally->early += early;
    tally->off_slot += self->slots && due_ns % self->slots->period_ns != self->slots->offset_ns;
    tally->sent++;
}

static void judge_some(struct watcher *self) {
    struct ring *tx = &self->end.tx;
    if (self->first_sighting == self->next_sighting)
        return;
    const struct sighting *sighting = &self->sightings[self->first_sighting % WATCHER_TX_SLOTS];
    u32 count = min_u32(sighting->producer - tx->next, 2 * AT_ONCE);
    for (u32 i = 0; i < count; i++)
        judge_next(self, sighting, i);
    host_consume(tx, count);
    self->first_sighting += sighting->producer == tx->next;
}

void *watcher_run(void *watcher) {
    struct watcher *self = watcher;
    u64 end_ns = self->start_ns + self->duration_ns;
    u64 active_ns = end_ns;
    for (u64 last_ns = host_tai_ns(); last_ns < active_ns + QUIET_MS * NS_PER_MS;) {
        u32 producer = sys_acquire(self->end.tx.producer);
        u64 now_ns = host_tai_ns();
        if (producer != self->seen) {
            self->sightings[self->next_sighting++ % WATCHER_TX_SLOTS] =
                (struct sighting){producer, now_ns, now_ns - last_ns};
            self->seen = producer;
            active_ns = later_of(active_ns, now_ns);
        }
        last_ns = now_ns;
        judge_some(self);
        if (now_ns >= self->start_ns && now_ns < end_ns)
            offer(self, now_ns);
    }
    while (self->first_sighting != self->next_sighting)
        judge_some(self);
    return NULL;
}
