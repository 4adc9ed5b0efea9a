#include "tests/fuzz/support/fuzz.h"

#include "daemon/config/source_file.h"
#include "daemon/load/load.h"

struct text fuzz_list;

// The linker puts it in place of list_file_read, so that no input makes a fuzzer open a file.
__typeof__(list_file_read) __wrap_list_file_read; // NOLINT(bugprone-reserved-identifier)

// NOLINTNEXTLINE(bugprone-reserved-identifier)
bool __wrap_list_file_read(const char *path, struct list_usage *usage, struct vector *contents,
                           struct error *error) {
    (void)path;
    (void)usage;
    (void)error;
    memcpy(vector_extend(contents, fuzz_list.length + 1), fuzz_list.bytes, fuzz_list.length);
    contents->length--;
    return true;
}

const struct program *fuzz_program(const char *spec) {
    static struct spec *volatile kept;
    struct error error;
    kept = spec_parse("fuzz.yaml", spec, strlen(spec), &error);
    REQUIRE(kept);
    return kept->program;
}

void fuzz_check_spec(const char *text, size_t length) {
    struct error error;
    struct spec *spec = spec_parse("fuzz.yaml", text, length, &error);
    REQUIRE(spec || (error.text[0] && !strchr(error.text, '\033')));
    spec_free(spec);
}
