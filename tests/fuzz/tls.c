#include "tests/fuzz/support/streams.h"

static void fuzz_hello(struct text text) {
    struct tls_hello hello;
    if (tls_read(text, &hello) == LIKE_SURELY)
        REQUIRE(hello.length ? hello.length <= text.length : hello.wanted > text.length);
    fuzz_stream(text);
}

// The bytes are tried as they are, and as the extensions of a sound ClientHello in short records.
int LLVMFuzzerTestOneInput(const u8 *bytes, size_t length) {
    enum { MOST_BYTES = 400, EXTENSIONS_AT = 47, RECORD_BYTES = 50 };
    fuzz_hello(text_of(bytes, length));
    if (length > MOST_BYTES)
        return 0;
    u8 handshake[EXTENSIONS_AT + MOST_BYTES] = {1, [4] = 3, 3, [40] = 2, [43] = 1};
    u32 total = EXTENSIONS_AT + length;
    put_be(handshake + 1, total - 4, 3);
    put_be(handshake + EXTENSIONS_AT - 2, length, 2);
    memcpy(handshake + EXTENSIONS_AT, bytes, length);

    u8 records[2 * sizeof handshake];
    u8 *next = records;
    for (u32 at = 0, size; at < total; at += size, next += TLS_RECORD_HEADER_BYTES + size) {
        size = min_u32(total - at, RECORD_BYTES);
        put_be(next, 0x160301, 3);
        put_be(next + 3, size, 2);
        memcpy(next + TLS_RECORD_HEADER_BYTES, handshake + at, size);
    }
    fuzz_hello(text_of(records, next - records));
    return 0;
}
