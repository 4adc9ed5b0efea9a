#include "tests/fuzz/support/streams.h"

int LLVMFuzzerTestOneInput(const u8 *bytes, size_t length) {
    struct text text = text_of(bytes, length);
    struct http_head head;
    if (length && http_read(text, &head) == LIKE_SURELY)
        REQUIRE(head.length <= length && head.method.length);
    fuzz_stream(text);
    return 0;
}
