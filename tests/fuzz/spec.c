#include "tests/fuzz/support/fuzz.h"

int LLVMFuzzerTestOneInput(const u8 *bytes, size_t length) {
    fuzz_list = text_of((const u8 *)"10\n", 3);
    fuzz_check_spec((const char *)bytes, length);
    return 0;
}
