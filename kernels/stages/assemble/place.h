// Places a packet in an open block. Any number of tiles do so at once, in any order.
#pragma once

#include "kernels/stages/assemble/convert.h"
#include "kernels/stages/assemble/formats.h"

// A packet that only window.h can decide. No packet ends with this reason.
enum { REASON_WAITS = REASON_END };

DEVICE u32 tile_leaders(struct tile tile, u32 value) {
    return tile_min(tile, tile_is_leader(tile) ? value : ~0U);
}

// Whether a packet that far from a block's start lies within so many blocks. Ticks are rounded to
// the nearest position.
DEVICE bool is_within(const struct assemble_options *options, long long ahead, u32 blocks) {
    return (u64)ahead + options->step / 2 < blocks * block_ticks(options);
}

DEVICE struct open_block *window_block(struct assembler self, u32 first, u32 ahead) {
    u32 index = first + ahead;
    return &self.assembly->blocks[index - (index >= self.options->reach ? self.options->reach : 0)];
}

DEVICE u64 units_in(const struct open_block *block) {
    return dev_load_u64(&block->gate) >> GATE_UNITS_SHIFT;
}

// A block that a writer is in stays as it is. One thread calls these two.
DEVICE bool block_enter(struct open_block *block) {
    if (!(dev_atomic_add_u64(&block->gate, 1) & GATE_OPEN)) {
        dev_atomic_add_u64(&block->gate, ~0ULL);
        return false;
    }
    dev_acquire_fence();
    return true;
}

DEVICE void block_leave(struct open_block *block, u32 units) {
    dev_release_fence();
    dev_atomic_add_u64(&block->gate, ((u64)units << GATE_UNITS_SHIFT) - 1);
}

// Sets the bits from `first` up to `end`, and returns how many this lane was the first to set.
DEVICE u32 units_claim(u32 *words, u32 first, u32 end, struct tile tile) {
    u32 claimed = 0;
    for (u32 word = first / 32 + tile.lane; word * 32 < end; word += tile.width) {
        u32 bits = ~0U << (max_u32(first, word * 32) % 32) &
                   ~0U >> (word * 32 + 32 - min_u32(end, word * 32 + 32));
        u32 before = 0;
        while (!dev_cas(&words[word], before, before | bits))
            before = dev_load(&words[word]);
        claimed += bit_count(bits & ~before);
    }
    return claimed;
}

// Returns how many of the piece's units had not come before.
DEVICE u32 piece_claim(struct assembler self, const struct open_block *block, u32 row,
                       struct gw_piece piece, struct tile tile) {
    const struct assemble_options *options = self.options;
    u32 *counts = row_counts_of(self, block);
    if (!options->row_words)
        return tile_leaders(tile, tile_is_leader(tile) && dev_cas(&counts[row], 0, 1));
    u32 first = piece.at / options->unit_bytes;
    u32 claimed = units_claim(counts + block_rows(options) + (u64)row * options->row_words, first,
                              first + piece.length / options->unit_bytes, tile);
    claimed = tile_sum(tile, claimed);
    if (tile_is_leader(tile))
        dev_atomic_add(&counts[row], claimed);
    return claimed;
}

// Every lane of the tile calls it, once the leader has entered the block. Returns a drop reason.
DEVICE u32 place_in(struct assembler self, struct open_block *block, u32 position,
                    const struct located *packet, u64 now_ns, struct tile tile) {
    const struct assemble_options *options = self.options;
    struct conversion conversion = options->conversion;
    u32 slot = dev_load(&block->slot);
    u32 units = 0;
    struct gw_piece piece;
    FOR_EACH_PIECE(options, packet, piece, i) {
        u32 row =
            packet->stream * options->rows + position * options->rows_per_position + piece.row;
        u32 claimed = piece_claim(self, block, row, piece, tile);
        u64 value = (u64)row * options->row_values + piece.at * 8 / conversion.bits;
        if (claimed && slot != NO_SLOT)
            values_copy(block_data(self.ring, slot) + value * conversion.bytes,
                        packet->bytes + piece.offset, piece.length, conversion, tile.lane,
                        tile.width);
        units += claimed;
    }
    tile_sync(tile);
    if (tile_is_leader(tile)) {
        struct stream_state *stream = stream_state_of(self, packet->stream);
        if (units) {
            dev_store_u64(&block->last_ns, now_ns);
            dev_store_u64(&stream->placed_ns, now_ns | 1);
            dev_store(&stream->strays, 0);
        }
        block_leave(block, units);
    }
    return !units ? REASON_DUPLICATE : slot == NO_SLOT ? REASON_NO_FREE_BLOCK : REASON_NONE;
}

// One thread's choice for a packet: a drop reason, or a block that it has entered and a position.
struct choice {
    u32 reason : 8;
    u32 block : 8;
    u32 position;
};

DEVICE struct choice choice_of_reason(u32 reason) {
    return (struct choice){.reason = reason};
}

// Decides without the lock what cannot move the window, so that a flood of it costs the sender
// nothing.
DEVICE u32 reason_outside_window(struct assembler self, u32 stream, long long ahead, u64 now_ns) {
    long long reach = (long long)(self.options->window * block_ticks(self.options));
    if (ahead < 0 && ahead >= -reach && !stream_is_silent(self, stream, now_ns))
        return REASON_LATE;
    bool ignored = now_ns < dev_load_u64(&stream_state_of(self, stream)->ignored_until_ns);
    return ignored ? REASON_OUT_OF_WINDOW : (u32)REASON_WAITS;
}

// The block that the window's base points to, without entering it. A spare one must follow a block
// that has packets, so that one wild position does not move the window.
DEVICE struct choice guess_block(struct assembler self, const struct located *packet, u64 now_ns) {
    const struct assemble_options *options = self.options;
    u32 first = dev_load(&self.assembly->first);
    long long ahead = ticks_after(options, packet->tick, dev_load_u64(&self.assembly->base));
    if (options->follows_one_id && packet->id != dev_load_u64(&self.assembly->id))
        return choice_of_reason(stream_is_silent(self, 0, now_ns) ? (u32)REASON_WAITS
                                                                  : (u32)REASON_UNKNOWN_STREAM);
    if (!is_within(options, ahead, self.reach))
        return choice_of_reason(reason_outside_window(self, packet->stream, ahead, now_ns));
    u32 blocks = ((u64)ahead + options->step / 2) / block_ticks(options);
    if (blocks >= options->window && !units_in(window_block(self, first, blocks - 1)))
        return choice_of_reason(REASON_WAITS);
    return (struct choice){.block =
                               (u32)(window_block(self, first, blocks) - self.assembly->blocks)};
}

// While the sender is moving the window, a packet without a block waits for that to end. Otherwise
// the readers would meanwhile leave a whole backlog for the sender to copy.
DEVICE void await_window(struct assembler self, const struct located *packet, u64 now_ns) {
    enum { PAUSE_NS = 2000, MOST_PAUSES = 2000 };
    for (u32 pauses = 0; pauses < MOST_PAUSES && dev_load(&self.assembly->lock); pauses++) {
        struct choice guess = guess_block(self, packet, now_ns);
        if (guess.reason ? guess.reason != REASON_WAITS
                         : dev_load_u64(&self.assembly->blocks[guess.block].gate) & GATE_OPEN)
            return;
        warp_pause(PAUSE_NS);
    }
}

// The window may move meanwhile, so the guess is checked once the block has been entered.
DEVICE struct choice choose_open_block(struct assembler self, const struct located *packet,
                                       u64 now_ns) {
    const struct assemble_options *options = self.options;
    await_window(self, packet, now_ns);
    struct choice choice = guess_block(self, packet, now_ns);
    if (choice.reason)
        return choice;
    struct open_block *block = &self.assembly->blocks[choice.block];
    if (!block_enter(block))
        return choice_of_reason(REASON_WAITS);
    long long ahead = ticks_after(options, packet->tick, dev_load_u64(&block->start));
    choice.position = ((u64)ahead + options->step / 2) / options->step;
    if (is_within(options, ahead, 1))
        return choice;
    block_leave(block, 0);
    return choice_of_reason(REASON_WAITS);
}

DEVICE u32 counter_of_reason(u32 reason) {
    switch (reason) {
    case REASON_LATE:
        return STREAM_LATE;
    case REASON_DUPLICATE:
        return STREAM_DUPLICATE;
    case REASON_OUT_OF_WINDOW:
        return STREAM_OUT_OF_WINDOW;
    case REASON_WRONG_SIZE:
        return STREAM_WRONG_SIZE;
    case REASON_NO_FREE_BLOCK:
        return STREAM_NO_FREE_BLOCK;
    default:
        return STREAM_PLACED;
    }
}

DEVICE void count_reason(struct assembler self, u32 stream, u32 reason) {
    if (reason == REASON_NOT_DATA)
        counter_add(&self.counters[TENSOR_NOT_DATA], 1);
    else if (reason == REASON_UNKNOWN_STREAM)
        counter_add(&self.counters[TENSOR_UNKNOWN_STREAM], 1);
    else if (stream == NO_STREAM)
        counter_add(&self.counters[TENSOR_TOO_SHORT], 1);
    else
        count_for_stream(self, stream, counter_of_reason(reason), 1);
}

DEVICE bool packet_waits(const struct packet *packet) {
    return packet->outcome.reason == REASON_WAITS;
}

// Every lane of the tile calls it, with the leader's choice. The packet's outcome has its stage.
DEVICE_CALL void follow_choice(struct assembler self, struct packet *packet,
                               const struct located *located, struct choice choice, u64 now_ns,
                               struct tile tile) {
    u32 reason = tile_leaders(tile, choice.reason);
    if (!reason) {
        struct open_block *block = &self.assembly->blocks[tile_leaders(tile, choice.block)];
        u32 position = tile_leaders(tile, choice.position);
        tile_sync(tile);
        reason = place_in(self, block, position, located, now_ns, tile);
    }
    if (!tile_is_leader(tile))
        return;
    packet->outcome.verdict = reason ? VERDICT_DROP : VERDICT_DELIVER;
    packet->outcome.reason = reason;
    if (reason != REASON_WAITS)
        count_reason(self, located->stream, reason);
}

// Every lane of the tile calls it. A packet that it cannot decide is left waiting.
DEVICE_CALL void place_if_open(struct assembler self, struct packet *packet, const u8 *scratch,
                               struct tile tile) {
    struct located located = locate(self, packet, scratch);
    struct choice choice = choice_of_reason(located.reason);
    u64 now_ns = clock_steady_ns();
    if (!located.reason && tile_is_leader(tile))
        choice = choose_open_block(self, &located, now_ns);
    follow_choice(self, packet, &located, choice, now_ns, tile);
}
