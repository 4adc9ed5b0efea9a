#include "daemon/pcapfile/writer.h"

#include <string.h>
#include <strings.h>

#include "daemon/base/threads.h"
#include "daemon/base/words.h"
#include "daemon/pcapfile/blocks.h"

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

static void put_blocks(struct capture_writer *writer) {
    fwrite(writer->blocks.data, 1, writer->blocks.length, writer->output.file);
    writer->blocks.length = 0;
}

static void describe_link(struct capture_writer *writer, u32 link_type) {
    if (!writer->pcapng) {
        PUT_WORDS(writer, writer->microseconds ? PCAP_MAGIC_MICROSECONDS : PCAP_MAGIC_NANOSECONDS,
                  word_of_halves(2, 4), 0, 0, MAX_FRAME_BYTES, link_type);
    } else {
        if (!writer->link_types.length)
            pcapng_add_section(&writer->blocks);
        pcapng_add_interface(&writer->blocks, link_type, NULL);
        put_blocks(writer);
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
        pcapng_add_packet(&writer->blocks, interface, frame, NULL);
        put_blocks(writer);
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
    vector_free(&writer->blocks);
    return output_close(&writer->output, error);
}
