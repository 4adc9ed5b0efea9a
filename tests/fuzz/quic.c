// The input is a datagram. A fuzzer cannot forge a tag, so it is also taken for an Initial's
// frames, whose parts must join as they do in a plain array.
#include "kernels/flow/partials.h"
#include "kernels/net/quic_protection.h"
#include "tests/fuzz/support/fuzz.h"

static void open_first_initial(struct text datagram) {
    struct quic_header header;
    struct quic_keys keys;
    if (!quic_next_initial(&datagram, &header))
        return;
    REQUIRE(header.number_at <= header.packet.length);
    void *room = NULL;
    REQUIRE(!posix_memalign(&room, AES_BYTES, header.packet.length));
    quic_derive_keys(tile_of_width(1), header.version, header.destination, &keys);
    REQUIRE(!quic_open(tile_of_width(1), &keys, &header, 0, room).frames.bytes);
    free(room);
}

static void join_frames(struct text frames) {
    static struct partial_buffer buffer;
    static u16 plain[PARTIAL_BYTES + 1]; // one more than each byte that has come
    struct quic_cursor cursor = {.bytes = frames};
    struct quic_crypto crypto;
    memset(plain, 0, buffer.extent * sizeof *plain);
    buffer.extent = 0;
    while (quic_next_crypto(&cursor, &crypto)) {
        if (crypto.offset + crypto.text.length > PARTIAL_BYTES)
            continue;
        u16 *to = plain + crypto.offset;
        bool agrees = true;
        for (u32 i = 0; i < crypto.text.length; i++)
            agrees &= !to[i] || to[i] == crypto.text.bytes[i] + 1;
        for (u32 i = 0; agrees && i < crypto.text.length; i++)
            to[i] = crypto.text.bytes[i] + 1;
        REQUIRE(partial_add(&buffer, crypto.offset, crypto.text) == agrees);
    }
    u32 run = partial_run(&buffer);
    for (u32 i = 0; i < run; i++)
        REQUIRE(plain[i] == partial_bytes(&buffer)[i] + 1);
    REQUIRE(!plain[run]);
}

int LLVMFuzzerTestOneInput(const u8 *bytes, size_t length) {
    open_first_initial(text_of(bytes, length));
    join_frames(text_of(bytes, length));
    return 0;
}
