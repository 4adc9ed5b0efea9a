// The input is a list file, read as each kind of value.
#include "tests/fuzz/support/fuzz.h"

int LLVMFuzzerTestOneInput(const u8 *bytes, size_t length) {
    static const char *const uses[][2] = {
        {"http_filter", "host"}, {"http_filter", "path"}, {"http_filter", "method"},
        {"acl", "src"},          {"acl", "dst_port"},     {"content_filter", "contains"},
    };
    static const char *const columns[] = {"", ", column: 1", ", column: 2"};
    fuzz_list = text_of(bytes, length);
    for (size_t i = 0; i < COUNT_OF(uses); i++) {
        char spec[512];
        snprintf(
            spec, sizeof spec,
            FUZZ_PIPELINE("%s: {rules: [{action: drop, %s: {file: list, on_bad_line: %s%s}}]}"),
            uses[i][0], uses[i][1], length % 4 ? "skip" : "error", columns[length % 3]);
        fuzz_check_spec(spec, strlen(spec));
    }
    return 0;
}
