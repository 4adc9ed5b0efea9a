// The input is a pcap or pcapng file, perhaps compressed with gzip.
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/pcapfile/reader.h"
#include "tests/fuzz/support/fuzz.h"

// NOLINTBEGIN(bugprone-reserved-identifier)
__typeof__(input_peek) __real_input_peek, __wrap_input_peek;

// The linker puts it in place of input_peek, whose bytes lie in a large buffer. In a heap block of
// their own, AddressSanitizer sees any access beyond them, or after the next peek.
const u8 *__wrap_input_peek(struct input *input, size_t bytes) {
    static u8 *copy;
    const u8 *start = __real_input_peek(input, bytes);
    free(copy);
    copy = start ? memcpy(allocate(bytes, 1), start, bytes) : NULL;
    return copy;
}
// NOLINTEND(bugprone-reserved-identifier)

// A pcapng block goes on after its frame, so the link header is read again from an exact copy.
static void check_frame(struct frame frame) {
    REQUIRE(frame.length <= MAX_FRAME_BYTES && frame.length <= frame.origin.wire_length);
    u8 *copy = memcpy(allocate(frame.length, 1), frame.bytes, frame.length);
    frame.bytes = copy;
    REQUIRE(frame_set_link(&frame, frame_link_type(&frame)));
    struct headers headers = frame_headers(&frame);
    REQUIRE(headers.l3 <= frame.length || !(headers.flags & HAS_ADDRESSES));
    free(copy);
}

int LLVMFuzzerTestOneInput(const u8 *bytes, size_t length) {
    int file = memfd_create("capture", 0);
    REQUIRE(file >= 0 && write(file, bytes, length) == (ssize_t)length);
    char path[sizeof "/proc/self/fd/2147483647"];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);

    struct capture_reader reader;
    struct error error = {0};
    struct frame frame;
    enum capture_result result;
    REQUIRE(capture_open(&reader, path, NULL, &error));
    while ((result = capture_next(&reader, &frame, &error)) == CAPTURE_FRAME)
        check_frame(frame);
    // A file is read to its last byte, or refused in words that are safe to print.
    bool gzip = length && bytes[0] == 0x1f;
    if (result == CAPTURE_END)
        REQUIRE(gzip || input_offset(reader.input) == length);
    else
        REQUIRE(error.text[0] && !strchr(error.text, '\033'));
    capture_close(&reader);
    close(file);
    return 0;
}
