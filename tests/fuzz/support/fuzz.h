// What the libFuzzer targets share. Each is one file, with its words in tests/fuzz/NAME.dict.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/config/spec.h"
#include "kernels/util/text.h"

int LLVMFuzzerTestOneInput(const u8 *bytes, size_t length);

#define REQUIRE(condition)                                                      \
    do {                                                                        \
        if (!(condition)) {                                                     \
            fprintf(stderr, "%s:%d: not %s\n", __FILE__, __LINE__, #condition); \
            abort();                                                            \
        }                                                                       \
    } while (0)

#define FUZZ_PIPELINE(stages)                                                \
    "version: 1\nports: {wire: {driver: pcap}}\n"                            \
    "pipelines: [{name: a, from: wire, on_malformed: pass, stages: [" stages \
    ", forward: {to: wire}]}]\n"

// What every list file holds.
extern struct text fuzz_list;

// It is kept to the end, and so is for one call alone.
const struct program *fuzz_program(const char *spec);

// A spec is accepted, or refused in words that are safe to print.
void fuzz_check_spec(const char *text, size_t length);
