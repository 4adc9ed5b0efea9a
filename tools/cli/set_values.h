// Values for sets from files: for `gpuwire set`, and for --set.
#pragma once

#include "daemon/sets/set.h"
#include "tools/cli/command.h"

// "-" is standard input. A NUL follows the text.
bool set_text_read(const char *path, struct vector *text, struct error *error);

// Writes the records for a value on each line. It changes the text.
bool set_text_parse(const char *path, const struct vector *text, enum set_type type, u64 expires_ms,
                    struct set_writer *writer, struct error *error);

// Fills a struct set for each of the spec's sets that a --set names, and gives it to the program.
// `sets` has MAX_SETS zeroed items, which the caller frees, after a failure too.
bool sets_from_options(const struct arguments *arguments, struct spec *spec, struct set *sets,
                       struct error *error);
