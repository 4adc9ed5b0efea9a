#include <string.h>

#include "daemon/base/threads.h"
#include "daemon/base/words.h"
#include "daemon/pcapfile/formats.h"

enum { PCAP_HEADER_BYTES = 24, PCAP_RECORD_BYTES = 16 };

static struct phrase name_of(const struct capture_reader *reader) {
    return strcmp(reader->path, "-") == 0 ? (struct phrase){"standard input"}
                                          : quoted(reader->path);
}

u32 capture_u16(const struct capture_reader *reader, const u8 *bytes) {
    u16 value;
    memcpy(&value, bytes, sizeof value);
    return reader->swapped ? __builtin_bswap16(value) : value;
}

u32 capture_u32(const struct capture_reader *reader, const u8 *bytes) {
    u32 value;
    memcpy(&value, bytes, sizeof value);
    return reader->swapped ? __builtin_bswap32(value) : value;
}

enum capture_result capture_cut_off(const struct capture_reader *reader, struct error *error) {
    const char *failure = input_failure(reader->input);
    if (failure)
        fail(error, "cannot read %s after %llu whole packet%s: %s", name_of(reader).text,
             reader->frames, plural(reader->frames), failure);
    else
        fail(error, "%s is cut off after %llu whole packet%s, in the record at byte %llu",
             name_of(reader).text, reader->frames, plural(reader->frames),
             input_offset(reader->input));
    return CAPTURE_FAILED;
}

enum capture_result capture_damaged(const struct capture_reader *reader, const char *how,
                                    struct error *error) {
    fail(error, "%s is damaged at byte %llu, after %llu whole packet%s: %s", name_of(reader).text,
         input_offset(reader->input), reader->frames, plural(reader->frames), how);
    return CAPTURE_FAILED;
}

enum capture_result capture_too_long(const struct capture_reader *reader, u32 length,
                                     struct error *error) {
    fail(error, "frame %llu of %s claims %u bytes, and the limit is %d; the file may be damaged",
         reader->frames + 1, name_of(reader).text, length, MAX_FRAME_BYTES);
    return CAPTURE_FAILED;
}

enum capture_result capture_deliver(struct capture_reader *reader, struct frame *frame,
                                    u32 link_type, struct error *error) {
    if (!frame_set_link(frame, link_type)) {
        fail(error,
             "frame %llu of %s has link type %u, %s; allowed: Ethernet, Linux cooked, raw IP, "
             "loopback, PPP or NFLOG",
             reader->frames + 1, name_of(reader).text, link_type, link_type_name(link_type).text);
        return CAPTURE_FAILED;
    }
    frame->origin.wire_length = max_u32(frame->origin.wire_length, frame->length);
    reader->frames++;
    return CAPTURE_FRAME;
}

static enum capture_result pcap_next(struct capture_reader *reader, struct frame *frame,
                                     struct error *error) {
    const u8 *record = input_peek(reader->input, PCAP_RECORD_BYTES);
    if (!record)
        return input_at_end(reader->input) ? CAPTURE_END : capture_cut_off(reader, error);
    u32 length = capture_u32(reader, record + 8);
    if (length > MAX_FRAME_BYTES)
        return capture_too_long(reader, length, error);
    record = input_peek(reader->input, PCAP_RECORD_BYTES + length);
    if (!record)
        return capture_cut_off(reader, error);
    reader->held_bytes = PCAP_RECORD_BYTES + length;
    u64 time = capture_u32(reader, record) * NS_PER_S +
               capture_u32(reader, record + 4) * (reader->microseconds ? NS_PER_US : 1);
    *frame = (struct frame){.bytes = record + PCAP_RECORD_BYTES,
                            .length = length,
                            .origin = {time, capture_u32(reader, record + 12)}};
    return capture_deliver(reader, frame, reader->link_type, error);
}

static bool fail_unknown_format(const struct capture_reader *reader, const u8 *start,
                                struct error *error) {
    static const struct {
        const char *magic, *name;
    } packers[] = {{"\x28\xb5\x2f\xfd", "zstd"},
                   {"\xfd"
                    "7zX",
                    "xz"},
                   {"BZh", "bzip2"},
                   {"\x04\x22\x4d\x18", "lz4"},
                   {"PK\x03\x04", "zip"}};
    for (size_t i = 0; start && i < COUNT_OF(packers); i++)
        if (memcmp(start, packers[i].magic, strlen(packers[i].magic)) == 0)
            return fail(error, "%s is packed with %s; unpack it, or pipe it in and name it '-'",
                        name_of(reader).text, packers[i].name);
    return fail(error, "%s is %s, not a pcap or pcapng capture", name_of(reader).text,
                input_at_end(reader->input) ? "empty" : "something else");
}

bool capture_begin(struct capture_reader *reader, struct error *error) {
    const u8 *start = input_peek(reader->input, sizeof(u32));
    if (!start && input_failure(reader->input))
        return fail(error, "cannot read %s: %s", name_of(reader).text,
                    input_failure(reader->input));
    u32 magic = start ? capture_u32(reader, start) : 0;
    reader->begun = true;
    reader->pcapng = magic == PCAPNG_SECTION;
    if (reader->pcapng)
        return true;
    reader->swapped = magic != PCAP_MAGIC_MICROSECONDS && magic != PCAP_MAGIC_NANOSECONDS;
    magic = start ? capture_u32(reader, start) : 0;
    if (magic != PCAP_MAGIC_MICROSECONDS && magic != PCAP_MAGIC_NANOSECONDS)
        return fail_unknown_format(reader, start, error);
    const u8 *header = input_peek(reader->input, PCAP_HEADER_BYTES);
    if (!header) {
        capture_cut_off(reader, error);
        return false;
    }
    reader->microseconds = magic == PCAP_MAGIC_MICROSECONDS;
    reader->link_type = capture_u32(reader, header + 20) & 0xffff; // the rest describes the FCS
    reader->held_bytes = PCAP_HEADER_BYTES;

    return true;
}

bool capture_open(struct capture_reader *reader, const char *path, const atomic_bool *cancel,
                  struct error *error) {
    *reader = (struct capture_reader){
        .path = path, .input = input_open(path, cancel, error), .link_type = LINK_TYPE_ETHERNET};
    return reader->input;
}

enum capture_result capture_next(struct capture_reader *reader, struct frame *frame,
                                 struct error *error) {
    if (!reader->begun && !capture_begin(reader, error))
        return CAPTURE_FAILED;
    input_skip(reader->input, reader->held_bytes);
    reader->held_bytes = 0;
    return (reader->pcapng ? pcapng_next : pcap_next)(reader, frame, error);
}

void capture_close(struct capture_reader *reader) {
    input_close(reader->input);
    reader->input = NULL;
    vector_free(&reader->interfaces);
}
