#include "daemon/sets/format.h"

#include <endian.h>
#include <string.h>
#include <zlib.h>

#include "kernels/util/text.h"
#include "lib/threads.h"

#define FIRST_WORDS "gpuwire set "
#define BLOCK_MARK "\xfeSET"

enum { MARK_BYTES = 4, RECORD_HEAD_BYTES = 9 };

struct block_head {
    u8 mark[MARK_BYTES];
    u32 crc, length;
};

_Static_assert(sizeof(struct block_head) == SET_BLOCK_HEAD_BYTES, "it is stored");

u64 set_clock_ms(void) {
    return posix_clock_ns(CLOCK_REALTIME) / NS_PER_MS;
}

static u32 crc_of(const u8 *block, size_t bytes) {
    size_t start = offsetof(struct block_head, length);
    return crc32_z(0, block + start, bytes - start);
}

void set_write_first_line(struct set_writer *writer, enum set_type type) {
    char line[32];
    int length = snprintf(line, sizeof line, FIRST_WORDS "%d %s\n", SET_FORMAT_VERSION,
                          set_type_names[type]);
    vector_append(&writer->bytes, line, length);
}

static void open_block(struct set_writer *writer) {
    vector_extend(&writer->bytes, SET_BLOCK_HEAD_BYTES);
    writer->open_bytes = SET_BLOCK_HEAD_BYTES;
}

void set_write_seal(struct set_writer *writer) {
    if (!writer->open_bytes)
        return;
    u8 *block = (u8 *)writer->bytes.data + writer->bytes.length - writer->open_bytes;
    struct block_head head = {.length = htole32(writer->open_bytes - sizeof head)};
    memcpy(head.mark, BLOCK_MARK, MARK_BYTES);
    memcpy(block, &head, sizeof head);
    head.crc = htole32(crc_of(block, writer->open_bytes));
    memcpy(block, &head, sizeof head);
    writer->open_bytes = 0;
}

void set_write_record(struct set_writer *writer, struct set_record record) {
    size_t bytes = RECORD_HEAD_BYTES + record.key_length;
    if (writer->open_bytes + bytes > SET_BLOCK_BYTES)
        set_write_seal(writer);
    if (!writer->open_bytes)
        open_block(writer);
    u64 expiry = htole64(record.expires_ms);
    u8 *length = mempcpy(vector_extend(&writer->bytes, bytes), &expiry, sizeof expiry);
    *length = record.key_length;
    memcpy(length + 1, record.key, record.key_length);
    writer->open_bytes += bytes;
    writer->record_count++;
}

void set_write_end(struct set_writer *writer) {
    set_write_seal(writer);
    open_block(writer);
    set_write_seal(writer);
}

static void advance(struct set_bytes *bytes, size_t count) {
    bytes->at += count;
    bytes->length -= count;
}

u32 set_read_first_line(struct set_bytes *stream, enum set_type *type) {
    char line[32] = "";
    if (stream->length)
        memcpy(line, stream->at, stream->length < sizeof line ? stream->length : sizeof line - 1);
    char *rest = line + strlen(FIRST_WORDS);
    u64 version;
    if (strncmp(line, FIRST_WORDS, strlen(FIRST_WORDS)) != 0 ||
        !parse_number(strsep(&rest, " "), &version) || !rest || version > ~0U)
        return 0;
    if (version != SET_FORMAT_VERSION)
        return version;
    int index = word_index(strsep(&rest, "\n"), set_type_names);
    if (index < 0 || !rest)
        return 0;
    *type = index;
    advance(stream, rest - line);
    return version;
}

bool set_read_record(struct set_bytes *records, struct set_record *record) {
    if (records->length < RECORD_HEAD_BYTES)
        return false;
    u64 expiry;
    memcpy(&expiry, records->at, sizeof expiry);
    *record = (struct set_record){.expires_ms = le64toh(expiry),
                                  .key = records->at + RECORD_HEAD_BYTES,
                                  .key_length = records->at[sizeof expiry]};
    if (records->length - RECORD_HEAD_BYTES < record->key_length)
        return false;
    advance(records, RECORD_HEAD_BYTES + record->key_length);
    return true;
}

static bool is_prefix_key(const u8 *key, u32 length) {
    if ((length != 1 + 4 && length != 1 + 16) || key[0] > 8 * (length - 1))
        return false;
    for (u32 i = key[0] / 8; i < length - 1; i++)
        if ((u8)(key[1 + i] << (i == key[0] / 8U ? key[0] % 8 : 0)))
            return false;
    return true;
}

static bool is_host_key(const u8 *key, u32 length) {
    for (u32 i = 1; i < length; i++)
        if (!(key[i] >= 'a' && key[i] <= 'z') && !byte_is_digit(key[i]) &&
            !(key[i] && strchr("-_.:", key[i])))
            return false;
    return length > 1 && length <= SET_KEY_BYTES && key[0] >= 1 && key[0] <= 3;
}

static bool records_are_valid(struct set_bytes records, enum set_type type) {
    for (struct set_record record; set_read_record(&records, &record);)
        if (!(type == SET_OF_HOSTS ? is_host_key : is_prefix_key)(record.key, record.key_length))
            return false;
    return !records.length;
}

enum set_block set_read_block(struct set_bytes *stream, enum set_type type,
                              struct set_bytes *records) {
    struct block_head head;
    if (stream->length < sizeof head)
        return BLOCK_INCOMPLETE;
    memcpy(&head, stream->at, sizeof head);
    size_t bytes = sizeof head + le32toh(head.length);
    if (memcmp(head.mark, BLOCK_MARK, MARK_BYTES) != 0 || bytes > SET_BLOCK_BYTES)
        return BLOCK_DAMAGED;
    if (stream->length < bytes)
        return BLOCK_INCOMPLETE;
    *records = (struct set_bytes){.at = stream->at + sizeof head, .length = bytes - sizeof head};
    if (crc_of(stream->at, bytes) != le32toh(head.crc) || !records_are_valid(*records, type))
        return BLOCK_DAMAGED;
    advance(stream, bytes);
    return BLOCK_SOUND;
}

void set_skip_damage(struct set_bytes *stream) {
    const u8 *mark = memmem(stream->at + 1, stream->length - 1, BLOCK_MARK, MARK_BYTES);
    advance(stream, mark ? (size_t)(mark - stream->at) : stream->length);
}
