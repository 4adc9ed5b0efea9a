#include "daemon/supervisor/sets.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/loop_timer.h"
#include "daemon/engine/set_copies.h"
#include "daemon/supervisor/set_clients.h"
#include "daemon/supervisor/upgrade.h"

// The longest wait bounds how late an expiry comes after the system's clock has been set.
enum { POLL_US = 500, SHORTEST_WAIT_MS = 5, LONGEST_WAIT_MS = 1000 };
enum { EXPIRIES_AT_ONCE = 2048, UPDATE_INTERVAL_MS = 100 };

struct kept_set *sets_find(const struct sets *self, const struct set_spec *declared) {
    struct kept_set *kept = self->first;
    while (kept && !(kept->set.type == declared->type && strcmp(kept->name, declared->name) == 0))
        kept = kept->next;
    return kept;
}

static void free_set(struct kept_set *kept) {
    set_free(&kept->set);
    set_file_free(&kept->file);
    free(kept);
}

static struct kept_set *add_set(struct sets *self, const struct set_spec *declared,
                                struct error *error) {
    struct kept_set *kept = allocate(1, sizeof *kept);
    set_file_init(&kept->file, self->state_dir, declared->name, declared->type);
    kept->name = arena_format(&kept->file.arena, "%s", declared->name);
    if (!set_init(&kept->set, declared->type, error)) {
        free_set(kept);
        return NULL;
    }
    kept->next = self->first;
    return self->first = kept;
}

bool sets_attach(struct sets *self, struct spec *spec, bool is_final, struct error *error) {
    for (u32 i = 0; i < spec->set_count; i++) {
        struct kept_set *kept = sets_find(self, &spec->sets[i]);
        kept = kept ? kept : add_set(self, &spec->sets[i], error);
        if (!kept || !(kept->is_read || set_file_read(&kept->file, &kept->set, is_final, error)))
            return fail_within(error, "cannot load set '%s'", spec->sets[i].name);
        kept->is_read |= is_final;
        spec->program->sets[i] = &kept->set.table.head;
    }
    sets_wake(self);
    return true;
}

void sets_wake(struct sets *self) {
    if (self->timer)
        loop_timer_set(self->timer, 0);
}

static u64 us_until_expiry(const struct set *set, u64 now_ms) {
    u64 next_ms = set_next_expiry_ms(set);
    if (next_ms <= now_ms)
        return 0;
    if (next_ms - now_ms > LONGEST_WAIT_MS)
        return LONGEST_WAIT_MS * 1000ULL;
    return max_u32(next_ms - now_ms, SHORTEST_WAIT_MS) * 1000ULL;
}

// A successor has read the files ahead, and would have to read a compacted one again while the
// traffic waits.
static int advance(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *context) {
    struct sets *self = context;
    u64 now_ms = set_clock_ms();
    u64 wait_us = LONGEST_WAIT_MS * 1000ULL;
    bool has_expired = false;
    for (struct kept_set *kept = self->first; kept; kept = kept->next) {
        size_t expired = set_expire(&kept->set, now_ms, EXPIRIES_AT_ONCE);
        kept->expired += expired;
        has_expired |= expired > 0;
        wait_us = min_u32(wait_us, us_until_expiry(&kept->set, now_ms));
        if (set_file_step(&kept->file, &kept->set, !self->daemon->upgrade->successor))
            wait_us = min_u32(wait_us, POLL_US);
    }
    // A client's changes are copied at their end. This is for a long load, and for a copy that has
    // failed. A GPU that has failed itself is the watchdog's business.
    if (has_expired || monotonic_ns() - self->updated_ns > UPDATE_INTERVAL_MS * NS_PER_MS) {
        engine_update_sets(self->daemon->engine, &(struct error){0});
        self->updated_ns = monotonic_ns();
    }
    set_clients_answer(self);
    if (self->first)
        loop_timer_set(self->timer, wait_us);
    return 0;
}

bool sets_start(struct sets *self, struct daemon *daemon, struct error *error) {
    self->daemon = daemon;
    self->timer = loop_timer_create(daemon->loop, advance, self, error);
    return self->timer;
}

void sets_stop(struct sets *self) {
    if (!self->timer)
        return;
    for (struct kept_set *kept = self->first; kept; kept = kept->next) {
        set_file_flush(&kept->file, &kept->set);
        kept->set.table.copy = (struct set_copy){0}; // it is freed with the engine
    }
    set_clients_answer(self);
    set_clients_dismiss(self);
    self->timer = sd_event_source_disable_unref(self->timer);
}

void sets_free(struct sets *self) {
    while (self->first) {
        struct kept_set *kept = self->first;
        self->first = kept->next;
        free_set(kept);
    }
}

bool sets_are_saved(const struct sets *self, struct error *error) {
    for (const struct kept_set *kept = self->first; kept; kept = kept->next)
        if (kept->file.has_failed)
            return fail(error, "set '%s' cannot be saved: %s", kept->name, kept->file.error.text);
    return true;
}

void sets_report(const struct sets *self, const struct spec *spec, struct vector *samples) {
    static const struct metric entries = {.name = "set_entries",
                                          .help = "Entries that are in force in a set.",
                                          .json_path = "sets/*/entries",
                                          .labels = {"set"},
                                          .gauge = true};
    static const struct metric limit = {.name = "set_max_entries",
                                        .help = "The entries at which a set is full.",
                                        .json_path = "sets/*/max_entries",
                                        .labels = {"set"},
                                        .gauge = true};
    static const struct metric changes = {.name = "set_changes_total",
                                          .help = "Changes to a set's entries, by kind.",
                                          .json_path = "sets/*/changes/*",
                                          .labels = {"set", "change"}};
    for (const struct set_spec *set = spec->sets; set < spec->sets + spec->set_count; set++) {
        const struct kept_set *kept = sets_find(self, set);
        samples_add(samples, &entries, set_count(&kept->set), set->name, NULL);
        samples_add(samples, &limit, set->max_entries, set->name, NULL);
        samples_add(samples, &changes, kept->changes[SET_ADDED], set->name, "added");
        samples_add(samples, &changes, kept->changes[SET_RENEWED], set->name, "renewed");
        samples_add(samples, &changes, kept->changes[SET_REMOVED], set->name, "removed");
        samples_add(samples, &changes, kept->expired, set->name, "expired");
        samples_add(samples, &changes, kept->changes[SET_REFUSED], set->name, "refused");
    }
}
