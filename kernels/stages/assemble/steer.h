// Decides a packet that no open block took. The caller holds the assembly's lock, and every packet
// that arrived before it on its queue has been placed, so the readers' racing cannot lose one.
#pragma once

#include "kernels/stages/assemble/window.h"

// So many packets in a row, outside the window and near each other, move it to them. Packets are
// late more often than early.
enum { RUN_AHEAD = 2, RUN_BEHIND = 4 };

// A jump over more blocks than this is a restart, and what it skips is not missing.
enum { LONGEST_OUTAGE_BLOCKS = 1 << 16 };

// A stream that stays outside the window is only looked at once in this time.
enum { HOPELESS_STRAYS = 64, IGNORED_NS = 1000000 };

struct move {
    u32 reason;
    u64 blocks;    // by which the window goes on
    bool restarts; // or it starts again, at this tick
    u64 tick;
};

// It looks from the newest block, or for a short counter from the last packet.
DEVICE u64 tick_unwrapped(struct assembler self, u64 tick) {
    const struct assembly *assembly = self.assembly;
    u64 reference = assembly->latest;
    if (!self.options->in_order)
        reference =
            assembly->base + (max_u32(blocks_begun(self), 1) - 1) * block_ticks(self.options);
    return reference + ticks_after(self.options, tick, reference);
}

DEVICE bool another_stream_goes_on(struct assembler self, u64 now_ns) {
    for (u32 i = 0; i < self.options->streams; i++)
        if (!dev_load(&stream_state_of(self, i)->strays) && !stream_is_silent(self, i, now_ns))
            return true;
    return false;
}

// Returns the length of the run of strays that the packet ends. A copy of a packet adds nothing.
DEVICE u32 note_stray(struct assembler self, const struct located *packet, u64 tick) {
    struct stream_state *stream = stream_state_of(self, packet->stream);
    u64 reach = self.options->window * block_ticks(self.options);
    u32 piece = packet->piece.row * self.options->row_bytes + packet->piece.at;
    u32 strays = dev_load(&stream->strays);
    if (!strays || tick - stream->last_tick + reach > 2 * reach) {
        stream->run = 1;
        stream->first_tick = tick;
    } else if (tick != stream->last_tick || piece != stream->last_piece) {
        stream->run++;
    }
    if ((long long)(tick - stream->first_tick) < 0)
        stream->first_tick = tick;
    stream->last_tick = tick;
    stream->last_piece = piece;
    dev_store(&stream->strays, min_u32(strays + 1, HOPELESS_STRAYS));
    return stream->run;
}

// The first block starts with the run, if the window then holds all of it.
DEVICE struct move restart_for(struct assembler self, const struct located *packet, u64 tick) {
    const struct assemble_options *options = self.options;
    u64 back = tick - stream_state_of(self, packet->stream)->first_tick;
    back = is_within(options, (long long)back, options->window) ? back : 0;
    return (struct move){.restarts = true,
                         .tick =
                             packet->tick - back + (back > packet->tick ? options->modulus : 0)};
}

DEVICE struct move move_for_stray(struct assembler self, const struct located *packet, u64 tick,
                                  u64 now_ns, bool may_ignore) {
    const struct assemble_options *options = self.options;
    struct stream_state *stream = stream_state_of(self, packet->stream);
    u64 span = block_ticks(options);
    u64 ahead = tick - self.assembly->base + options->step / 2;
    bool behind = (long long)ahead < 0;
    bool near = behind && 0 - ahead <= options->blocks * span;
    bool passed = behind && 0 - ahead <= self.assembly->base - self.assembly->origin;
    struct move refusal = {.reason = (u32)(near || passed ? REASON_LATE : REASON_OUT_OF_WINDOW)};
    // No network holds packets back for a whole timeout. But a sender may go on, after a pause, in
    // the block that this has closed.
    if (near && (0 - ahead <= span || !stream_is_silent(self, packet->stream, now_ns)))
        return refusal;
    if (note_stray(self, packet, tick) >= (behind ? RUN_BEHIND : RUN_AHEAD) &&
        !another_stream_goes_on(self, now_ns))
        return behind || ahead / span > LONGEST_OUTAGE_BLOCKS
                   ? restart_for(self, packet, tick)
                   : (struct move){.blocks = ahead / span - options->window + 1};
    if (may_ignore && dev_load(&stream->strays) == HOPELESS_STRAYS)
        dev_store_u64(&stream->ignored_until_ns, now_ns + IGNORED_NS);
    return refusal;
}

// One packet may move the window, but not past the newest block that has packets.
DEVICE struct move move_for(struct assembler self, const struct located *packet, u64 tick,
                            u64 now_ns, bool may_ignore) {
    const struct assemble_options *options = self.options;
    bool other_id = options->follows_one_id && packet->id != self.assembly->id;
    if (!self.assembly->started || (other_id && stream_is_silent(self, 0, now_ns)))
        return (struct move){.restarts = true, .tick = packet->tick};
    if (other_id)
        return (struct move){.reason = REASON_UNKNOWN_STREAM};
    long long ahead = (long long)(tick - self.assembly->base);
    if (is_within(options, ahead, options->window))
        return (struct move){0};
    if (!is_within(options, ahead, max_u32(blocks_begun(self), 1) - 1 + options->window))
        return move_for_stray(self, packet, tick, now_ns, may_ignore);
    u64 block = ((u64)ahead + options->step / 2) / block_ticks(options);
    return (struct move){.blocks = block - options->window + 1};
}

DEVICE void window_restart(struct assembler self, const struct located *packet, u64 tick) {
    struct assembly *assembly = self.assembly;
    counter_add(&self.counters[TENSOR_RESTARTS], assembly->started);
    assembly->started = true;
    assembly->origin = assembly->latest = tick;
    dev_store_u64(&assembly->id, packet->id);
    dev_store_u64(&assembly->base, tick);
}

// The blocks of a long outage are counted, but not published.
DEVICE void window_skip(struct assembler self, u32 blocks) {
    for (u32 i = 0; i < self.options->streams; i++)
        dev_atomic_add_u64(
            &self.counters[TENSOR_COUNTER_COUNT + i * STREAM_COUNTER_COUNT + STREAM_MISSING],
            (u64)blocks * self.options->rows);
    window_advance(self, blocks);
}

// Every thread calls it, with the leader's move. Returns the packet's tick in the new window.
DEVICE u64 window_move(struct assembler self, const struct located *packet, struct move move,
                       u64 tick) {
    bool leads = thread_is_leader();
    u64 target = leads ? self.assembly->number + move.blocks : 0;
    if (block_any(move.restarts || move.blocks > self.options->blocks)) {
        window_empty(self);
        if (move.restarts) {
            window_restart(self, packet, move.tick);
            return move.tick + ticks_after(self.options, packet->tick, move.tick);
        }
        if (leads) // the run of strays may have begun in the block before the packet's
            window_skip(self, target + self.options->window - 2 - self.assembly->number);
        return tick;
    }
    while (block_any(leads && self.assembly->number < target)) {
        oldest_close(self);
        if (leads) // so that the readers can go on meanwhile
            window_open(self, 0);
    }
    return tick;
}

DEVICE struct choice choose_in_window(struct assembler self, u64 tick) {
    const struct assemble_options *options = self.options;
    u64 position = (tick - self.assembly->base + options->step / 2) / options->step;
    if (position >= (u64)options->window * options->positions)
        return choice_of_reason(REASON_OUT_OF_WINDOW);
    u32 ahead = (u32)position / options->positions;
    window_open(self, ahead + 1);
    block_enter(nth_block(self, ahead));
    self.assembly->latest = self.assembly->base + position * options->step;
    return (struct choice){.block = (u32)(nth_block(self, ahead) - self.assembly->blocks),
                           .position = (u32)position % options->positions};
}

// Every thread calls it, and gets whether the packet has found a block. A replay goes by its
// capture's clock, so there the timeouts come before each packet.
DEVICE_CALL bool steer(struct assembler self, struct packet *packet, const u8 *scratch,
                       bool repeatable) {
    u64 now_ns = repeatable ? packet->steady_ns : clock_steady_ns();
    struct located located = locate(self, packet, scratch);
    window_close_due(self, repeatable, now_ns);
    struct move move = {.reason = located.reason};
    u64 tick = 0;
    if (thread_is_leader() && !located.reason) {
        tick = tick_unwrapped(self, located.tick);
        move = move_for(self, &located, tick, now_ns, !repeatable);
    }
    tick = window_move(self, &located, move, tick);
    struct choice choice = choice_of_reason(move.reason);
    if (thread_is_leader() && !move.reason)
        choice = choose_in_window(self, tick);
    bool found = block_any(thread_is_leader() && !choice.reason);
    if (warp_index() == 0)
        follow_choice(self, packet, &located, choice, now_ns, tile_of_width(WARP_LANES));
    block_sync();
    return found;
}
