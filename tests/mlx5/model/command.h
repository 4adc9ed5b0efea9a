// A firmware command being read. Any bit that nobody takes must be zero.
#pragma once

#include "tests/mlx5/model/object.h"

#pragma GCC visibility push(hidden)

// Output statuses.
enum { STATUS_OK = 0, BAD_RESOURCE_STATE = 0x09, NO_RESOURCES = 0x0f };

// Where the context of most objects starts, in bits.
enum { OBJECT_CONTEXT = 0x100 };

struct command {
    const char *name;
    uint16_t opcode;
    uint8_t *untaken;
    size_t length;
    uint8_t *output;
    size_t output_length;
};

void command_begin(struct command *command, const void *in, size_t in_length, void *out,
                   size_t out_length);
void command_expect(struct command *command, const char *name, size_t length, size_t output_length);

// Offsets and widths are in bits. A field can be taken once.
uint64_t take(struct command *command, unsigned offset, unsigned width);
uint64_t take_within(struct command *command, unsigned offset, unsigned width, const char *field,
                     uint64_t least, uint64_t most);

// Takes a 24-bit number, and makes `user` depend on the object that it names.
void *take_object(struct command *command, unsigned offset, enum kind kind, struct object *user);

// Returns what the library would: 0, or EREMOTEIO with the status in the output.
int command_end(struct command *command, uint8_t status);

#pragma GCC visibility pop
