// The receiver decides which owners get its packets; see struct burst_word.
//
// An owner's batch takes about as long for a few packets as for fifty. If every step had packets
// for every owner, all would always be busy, and each packet would wait for a batch before its own.
// So while the worker keeps up, each step goes to the next few owners, which have become idle since
// their last turn.
#pragma once

#include "kernels/worker/state.h"

// In checks; see turns_check.
enum { LEAST_PATIENCE = 4, MOST_PATIENCE = 4096, SHORT_SPELL = 32 };

DEVICE void turns_store_burst(const struct worker *worker, u32 number, u64 word) {
    sys_store_u64(&worker->reorder.bursts[number & worker->reorder.mask], word);
}

// No lease tells where a hash has sent a packet. So between the two, the next burst is held back
// until all earlier packets have been retired. No owner reads past its routes meanwhile.
DEVICE void turns_change(struct worker *worker, u32 ownership) {
    struct turns *self = &worker->turns;
    self->holds = true;
    self->held_seqn = worker->submitted;
    self->held_number = worker->bursts;
    self->held_word = 0;
    self->ownership = ownership;
    self->first_owner = self->good_checks = 0;
}

// A busy connection never leaves its owner, so several that began in one turn could overload a few.
// So they lease the owners of their hashes until packets have come for a whole check, and all go
// back there when the worker falls behind. That delays some packets, so after a short spell of
// turns the wait for the next grows.
DEVICE_CALL void turns_check(SHARED(struct worker) worker, bool is_crowded) {
    struct turns *self = &worker->turns;
    bool keeps_up = !is_crowded && !seq_before(worker->progress.retired, self->checked_seqn);
    bool is_idle = worker->submitted == self->checked_seqn;
    self->checked_ns = worker->control.now_ns;
    self->checked_seqn = worker->submitted;
    if (self->holds || !worker->io.program->needs_flows)
        return;
    u32 patience = max_u32(self->patience, LEAST_PATIENCE);
    if (self->ownership == OWNED_BY_HASH) {
        self->good_checks = keeps_up ? self->good_checks + 1 : 0;
        if (self->good_checks >= patience)
            turns_change(worker, OWNED_BY_LEASE);
    } else if (keeps_up) {
        self->ownership = is_idle || self->was_idle ? OWNED_BY_LEASE : OWNED_IN_TURN;
        self->good_checks += self->good_checks < SHORT_SPELL;
    } else {
        self->patience = self->good_checks < SHORT_SPELL ? min_u32(4 * patience, MOST_PATIENCE) : 0;
        turns_change(worker, OWNED_BY_HASH);
    }
    self->was_idle = is_idle;
}

// The leader calls it, before the step's packets are taken. A fifth of the reorder buffer is a
// crowd: if a fifth of the owners had all those packets, the rest would fill up while they caught
// up.
DEVICE void turns_plan(struct worker *worker) {
    if (WARP_LANES == 1 || !worker->reorder.leases)
        return;
    struct turns *self = &worker->turns;
    bool is_crowded = worker_in_flight(worker) > worker->reorder.mask / 5;
    if ((worker->control.now_ns - self->checked_ns >= worker->reorder.turn_check_ns) |
        (is_crowded & (self->ownership != OWNED_BY_HASH)))
        turns_check(worker, is_crowded);
    if (!self->holds || seq_before(worker->progress.retired, self->held_seqn))
        return;
    self->holds = false;
    if (self->held_word) {
        dev_release_fence();
        turns_store_burst(worker, self->held_number, self->held_word);
    }
}

// How many owners share a step of so many packets, or 0 if they take no leases. Each is to get one
// turn in about twice the time that a usual batch takes: if the slowest owner is still busy at its
// next turn, every later packet waits for it.
DEVICE u32 turns_count_owners(const struct worker *worker, u32 packets) {
    enum { ROUND_NS = 64000, MOST_PACKETS_EACH = 64 };
    const struct turns *self = &worker->turns;
    u32 owners = worker->reorder.owners;
    u32 passed_ns = min_u32((u32)worker->control.now_ns - self->passed_on_ns, ROUND_NS / 3);
    u32 due = max_u32((owners * passed_ns + ROUND_NS / 2) / ROUND_NS, packets / MOST_PACKETS_EACH);
    if (self->ownership == OWNED_IN_TURN)
        return min_u32(max_u32(due, 1), owners);
    return self->ownership == OWNED_BY_LEASE ? owners : 0;
}

DEVICE void turns_post_burst(struct worker *worker, u32 number, struct burst_word burst) {
    struct turns *self = &worker->turns;
    u64 word;
    burst.first_owner = self->first_owner;
    bytes_copy(&word, &burst, sizeof word);
    if (self->holds & (number == self->held_number))
        self->held_word = word;
    else
        turns_store_burst(worker, number, word);
}

// One thread calls it, after a step's bursts have been posted for so many owners.
DEVICE void turns_pass_on(struct worker *worker, u32 owners) {
    struct turns *self = &worker->turns;
    u32 next = self->first_owner + owners;
    self->first_owner = next < worker->reorder.owners ? next : next - worker->reorder.owners;
    self->passed_on_ns = (u32)worker->control.now_ns;
}
