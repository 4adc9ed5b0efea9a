// The assemble stage's options, and its state.
//
// A packet carries a tick: the sender's counter or clock, which rises by `step` from one position
// to the next. A position has `rows_per_position` rows in each stream, and a block has `positions`
// positions. A row is usually one packet's payload. Where packets carry pieces of rows, a bit for
// each unit of a row says that it has come.
#pragma once

#include "kernels/rules/block_ring.h"

enum { MAX_WINDOW = 64, MAX_STREAMS = 1024 };

// X(constant, name)
#define ASSEMBLE_FORMATS(X)   \
    X(FIELDS, "fields")       \
    X(DIFI, "difi")           \
    X(VITA49, "vita49")       \
    X(SPEAD, "spead")         \
    X(VDIF, "vdif")           \
    X(SLS, "sls")             \
    X(RTP_VIDEO, "rtp_video") \
    X(OWN, "own")

// X(constant, name); each but the first is also a drop reason
#define STREAM_LOSSES(X)              \
    X(MISSING, "missing")             \
    X(LATE, "late")                   \
    X(DUPLICATE, "duplicate")         \
    X(OUT_OF_WINDOW, "out_of_window") \
    X(WRONG_SIZE, "wrong_size")       \
    X(NO_FREE_BLOCK, "no_free_block")

#define X(constant, name) FORMAT_##constant,
enum assemble_format { ASSEMBLE_FORMATS(X) };
#undef X

#define X(constant, name) STREAM_##constant,
enum stream_counter { STREAM_PLACED, STREAM_LOSSES(X) STREAM_COUNTER_COUNT };
#undef X

enum tensor_counter {
    TENSOR_UNKNOWN_STREAM,
    TENSOR_NOT_DATA,
    TENSOR_TOO_SHORT, // to say which stream it is of
    TENSOR_COMPLETE,
    TENSOR_INCOMPLETE,
    TENSOR_NO_FREE_BLOCK,
    TENSOR_RESTARTS,
    TENSOR_COUNTER_COUNT,
};

// A number in the packet.
struct field {
    u32 offset, bytes; // no bytes if there is none
    u32 little;
    u32 shift, bits;
};

// How values lie in the packet, and how in the block.
struct conversion {
    u32 bits, is_signed, little;
    u32 kind, bytes; // in the block; see enum gw_value_kind
    u32 fill;
};

struct stream_id {
    u64 id, index;
};

struct assemble_options {
    u32 format;
    struct field sequence, stream;
    u32 offset, trailer; // the bytes before and after the payload, or for a format its header
    u32 sequence_item, stream_item; // SPEAD's
    u64 rate;                       // samples, or frames, in a second
    u32 pixel_bits;
    u32 follows_one_id; // no `streams` are listed, but packets name theirs
    u32 in_order;       // the counter wraps so soon that only the packets' order can unwrap it
    struct conversion conversion;

    u64 step, modulus; // of ticks; a modulus of 0 is 2^64
    u32 tick_shift;    // the low bits of a tick that are a fraction
    u32 positions, rows_per_position;
    u32 streams, rows; // of a block, for each stream
    u32 row_bytes, row_values;
    u32 unit_bytes, row_units;
    u32 row_words; // of unit bits; 0 where packets are whole rows
    u32 blocks, window;
    u32 reach; // the window, and the spare blocks beyond it; see struct assembly
    u64 timeout_ns;

    // The rest may differ after a reload.
    struct table ids; // of struct stream_id, sorted
    u32 ring;
    u32 counters; // the tensor's, and then each stream's
};

// `gate` holds the writers that are in the block, GATE_OPEN, and the units that have come.
enum { GATE_OPEN = 1 << 23, GATE_WRITERS = GATE_OPEN - 1, GATE_UNITS_SHIFT = 24 };

struct __attribute__((aligned(128))) open_block {
    u64 gate;
    u64 start;   // its first tick, unwrapped
    u64 last_ns; // of its latest packet
    u32 slot;    // NO_SLOT for a block that is only counted
    u32 in_use;
};

struct stream_state {
    u64 placed_ns; // 0 before its first packet
    u64 ignored_until_ns;
    u32 strays; // its packets since then, all outside the window

    // The latest of those that lie near each other.
    u32 run, last_piece;
    u64 first_tick, last_tick;
};

// The chunks of a block whose gaps several multiprocessors fill; see gaps.h.
struct __attribute__((aligned(128))) shared_fill {
    u32 untaken; // signed: a warp that comes too late takes it below zero
    u32 unfilled;
    u32 block;
};

// The window is the `window` blocks from the oldest on. Only the holder of `lock` moves it.
//
// While packets are being lost no block fills up, so the newest is at the window's end. Readers
// that had to leave each next block's packets to the sender would swamp it. So they may go on into
// spare blocks, and the sender later moves the window over several blocks at once.
struct assembly {
    // Readers take these as a hint of where a packet goes.
    u64 base;  // the oldest block's first tick, unwrapped
    u32 first; // its index in `blocks`
    u64 id;    // for `follows_one_id`

    u32 lock __attribute__((aligned(128)));
    u32 started, workers_ended;
    u64 number;         // of the oldest block
    u64 origin, latest; // the ticks at which the sender began, and of its last packet in order
    u64 last_ns;        // of the latest packet in a block that has closed
    u64 overdue_ns;     // when the oldest block was first seen past its timeout
    u64 chores_ns;      // when the timeout and the free slots were last looked at
    u64 passed;         // the blocks before this number have been seen to be behind the window
    u64 passed_ns;      // when that was
    u32 missing;        // rows of the block that is closing
    struct shared_fill fill;
    struct open_block blocks[2 * MAX_WINDOW];
    // Then each stream's state, and for each block a count of units for each row, and their bits.
};

// All that the stage's functions need of one tensor.
struct assembler {
    GLOBAL(const struct program) program;
    GLOBAL(const struct assemble_options) options;
    GLOBAL(struct block_ring) ring;
    GLOBAL(struct assembly) assembly;
    GLOBAL(u64) counters; // the tensor's
    u32 reach;            // of the readers
};

DEVICE struct assembler assembler_of(const struct stage_context *context, u32 options_offset) {
    const struct assemble_options *options =
        PROGRAM_AT(context->program, struct assemble_options, options_offset);
    struct block_ring *ring = context->engine_state->block_rings + options->ring;
    return (struct assembler){.program = context->program,
                              .options = options,
                              .ring = ring,
                              .assembly = (struct assembly *)ring->state,
                              .counters = context->counters + options->counters,
                              .reach = context->engine_state->has_one_part ? options->window
                                                                           : options->reach};
}

DEVICE u32 block_rows(const struct assemble_options *options) {
    return options->streams * options->rows;
}

DEVICE u64 block_state_words(const struct assemble_options *options) {
    return (u64)block_rows(options) * (1 + options->row_words);
}

DEVICE u64 assembly_bytes(const struct assemble_options *options) {
    return sizeof(struct assembly) + options->streams * sizeof(struct stream_state) +
           options->reach * block_state_words(options) * sizeof(u32);
}

DEVICE struct stream_state *stream_state_of(struct assembler self, u32 stream) {
    return (struct stream_state *)(self.assembly + 1) + stream;
}

// The bits of the units follow these counts.
DEVICE u32 *row_counts_of(struct assembler self, const struct open_block *block) {
    return (u32 *)stream_state_of(self, self.options->streams) +
           (block - self.assembly->blocks) * block_state_words(self.options);
}

DEVICE void count_for_stream(struct assembler self, u32 stream, u32 counter, u32 amount) {
    counter_add(&self.counters[TENSOR_COUNTER_COUNT + stream * STREAM_COUNTER_COUNT + counter],
                amount);
}

DEVICE u64 block_ticks(const struct assemble_options *options) {
    return options->step * options->positions;
}

// How far a packet's tick is ahead of an unwrapped one, by the shorter way round.
DEVICE long long ticks_after(const struct assemble_options *options, u64 tick, u64 reference) {
    u64 modulus = options->modulus;
    u64 ahead = tick - reference;
    if (modulus & (modulus - 1))
        ahead = (tick % modulus + modulus - reference % modulus) % modulus;
    else
        ahead &= modulus - 1;
    return (long long)(modulus && ahead > modulus / 2 ? ahead - modulus : ahead);
}

DEVICE bool stream_is_silent(struct assembler self, u32 stream, u64 now_ns) {
    u64 placed_ns = dev_load_u64(&stream_state_of(self, stream)->placed_ns);
    return !placed_ns || (long long)(now_ns - placed_ns) >= (long long)self.options->timeout_ns;
}
