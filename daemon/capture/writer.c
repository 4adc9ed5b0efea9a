#include "daemon/capture/writer.h"

#include <string.h>
#include <strings.h>

#include "daemon/base/threads.h"
#include "daemon/base/words.h"

// Files are written in this machine's byte order, so two halves make a word like this.
static u32 halves(u16 first, u16 second) {
    u32 word;
    memcpy(&word, (u16[]){first, second}, sizeof word);
    return word;
}

#define PUT_WORDS(writer, ...) \
    fwrite((const u32[]){__VA_ARGS__}, sizeof((const u32[]){__VA_ARGS__}), 1, (writer)->output.file)

static bool ends_with(const char *text, const char *ending) {
    size_t length = strlen(text);
    return length >= strlen(ending) && strcasecmp(text + length - strlen(ending), ending) == 0;
}

bool capture_create(struct capture_writer *writer, const char *path, struct error *error) {
    *writer = (struct capture_writer){.pcapng = ends_with(path, ".pcapng"),
                                      .empty_link_type = LINK_TYPE_ETHERNET};
    return output_open(&writer->output, path, error);
}

static void describe_link(struct capture_writer *writer, u32 link_type) {
    enum { SECTION_BYTES = 28, INTERFACE_BYTES = 32, NANOSECONDS = 9 };
    if (!writer->pcapng) {
        PUT_WORDS(writer, writer->microseconds ? PCAP_MAGIC_MICROSECONDS : PCAP_MAGIC_NANOSECONDS,
                  halves(2, 4), 0, 0, MAX_FRAME_BYTES, link_type);
    } else {
        if (!writer->link_types.length)
            PUT_WORDS(writer, PCAPNG_SECTION, SECTION_BYTES, PCAPNG_BYTE_ORDER, halves(1, 0), ~0U,
                      ~0U, SECTION_BYTES);
        PUT_WORDS(writer, PCAPNG_INTERFACE, INTERFACE_BYTES, halves(link_type, 0), MAX_FRAME_BYTES,
                  halves(PCAPNG_TIME_RESOLUTION, 1));
        fwrite((const u8[4]){NANOSECONDS}, 4, 1, writer->output.file);
        PUT_WORDS(writer, 0, INTERFACE_BYTES);
    }
    vector_append(&writer->link_types, &link_type, sizeof link_type);
}

bool capture_write(struct capture_writer *writer, const struct frame *frame, struct error *error) {
    const u32 *link_types = writer->link_types.data;
    u32 known = VECTOR_COUNT(&writer->link_types, u32);
    u32 interface = 0;
    while (interface < known && link_types[interface] != frame_link_type(frame))
        interface++;
    if (interface > 0 && !writer->pcapng)
        return fail(error,
                    "the frames have link types %u and %u, but the pcap file %s can hold only one; "
                    "give it a name that ends in .pcapng",
                    link_types[0], frame_link_type(frame), quoted(writer->output.path).text);
    if (interface == known)
        describe_link(writer, frame_link_type(frame));

    FILE *file = writer->output.file;
    u64 time = frame->origin.time_ns;
    if (writer->pcapng) {
        u32 padding = -frame->length % 4;
        u32 total = 32 + frame->length + padding;
        PUT_WORDS(writer, PCAPNG_PACKET, total, interface, time >> 32, (u32)time, frame->length,
                  frame->origin.wire_length);
        fwrite(frame->bytes, 1, frame->length, file);
        fwrite("\0\0\0", 1, padding, file);
        PUT_WORDS(writer, total);
    } else {
        PUT_WORDS(writer, time / NS_PER_S, time % NS_PER_S / (writer->microseconds ? NS_PER_US : 1),
                  frame->length, frame->origin.wire_length);
        fwrite(frame->bytes, 1, frame->length, file);
    }
    return output_check(&writer->output, error);
}

bool capture_finish(struct capture_writer *writer, struct error *error) {
    if (writer->output.file && !writer->link_types.length)
        describe_link(writer, writer->empty_link_type);
    vector_free(&writer->link_types);
    return output_close(&writer->output, error);
}
