// Changes to a set as bytes: in its file, and between `gpuwire set` and the daemon.
//
//     stream   the line "gpuwire set 1 address\n" or "gpuwire set 1 host\n", and then blocks
//     block    "\xfeSET", CRC-32 of the rest (4 bytes), length of the records (4 bytes), records
//     record   expiry (8 bytes), length of the key (1 byte), key
//     key      the prefix length (1 byte) and the address (4 or 16 bytes), or
//              1 for a name, 2 for those below it or 3 for both (1 byte), and the name in lower
//              case
//
// Numbers are little-endian. An expiry is in milliseconds of Unix time. A later record replaces
// an earlier one with the same key, and one that has expired removes it.
#pragma once

#include "daemon/config/sets.h"

#define SET_EXPIRES_NEVER (~0ULL)

enum {
    SET_FORMAT_VERSION = 1,
    SET_KEY_BYTES = 254,
    SET_BLOCK_HEAD_BYTES = 12,
    SET_BLOCK_BYTES = 16 * 1024, // the most, with the head
};

struct set_record {
    u64 expires_ms;
    const u8 *key;
    u8 key_length;
};

u64 set_clock_ms(void);

// Builds a stream. A zeroed struct is empty.
struct set_writer {
    struct vector bytes;
    size_t open_bytes; // of the last block, until it is sealed
    size_t record_count;
};

void set_write_first_line(struct set_writer *writer, enum set_type type);
void set_write_record(struct set_writer *writer, struct set_record record);
// Completes the last block. The next record starts another.
void set_write_seal(struct set_writer *writer);
// Seals, and adds the empty block that ends a stream on a socket.
void set_write_end(struct set_writer *writer);

// What is left to read of a stream, or of a block's records.
struct set_bytes {
    const u8 *at;
    size_t length;
};

// Returns the version that the line names, or 0 if there is no such line. Only for this release's
// version does it read the type and advance.
u32 set_read_first_line(struct set_bytes *stream, enum set_type *type);

enum set_block { BLOCK_SOUND, BLOCK_INCOMPLETE, BLOCK_DAMAGED };

// Advances only past a sound block, all of whose records are valid for the type.
enum set_block set_read_block(struct set_bytes *stream, enum set_type type,
                              struct set_bytes *records);
// Advances to the next place where a block may start, or to the end.
void set_skip_damage(struct set_bytes *stream);

// Returns false after the last.
bool set_read_record(struct set_bytes *records, struct set_record *record);
