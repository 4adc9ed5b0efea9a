// The input is a set's file, and also a value for each type of set.
#include "daemon/sets/set.h"
#include "daemon/sets/values.h"
#include "tests/fuzz/support/fuzz.h"

// Whatever a set holds, it prints as a text that gives the same key.
static void check_printing(enum set_type type, struct set_record record) {
    struct set_writer writer = {0};
    struct set_bytes records;
    struct set_record again;
    struct error error;
    REQUIRE(set_value_parse(type, set_value_print(type, record).text, false, 1, &writer, &error));
    set_write_seal(&writer);
    struct set_bytes stream = {writer.bytes.data, writer.bytes.length};
    REQUIRE(set_read_block(&stream, type, &records) == BLOCK_SOUND);
    REQUIRE(set_read_record(&records, &again) && !records.length);
    REQUIRE(again.key_length == record.key_length &&
            memcmp(again.key, record.key, record.key_length) == 0);
    vector_free(&writer.bytes);
}

static void apply_stream(struct set_bytes stream, enum set_type type, bool is_own) {
    struct set set;
    struct error error;
    REQUIRE(set_init(&set, type, &error));
    for (struct set_bytes records; stream.length;) {
        if (set_read_block(&stream, type, &records) != BLOCK_SOUND) {
            REQUIRE(!is_own);
            set_skip_damage(&stream);
            continue;
        }
        for (struct set_record record; set_read_record(&records, &record);) {
            REQUIRE(set_apply(&set, record, 0, ~0U, &error) != SET_REFUSED);
            if (is_own)
                check_printing(type, record);
        }
    }
    set_expire(&set, SET_EXPIRES_NEVER, ~0U);
    REQUIRE(!set_count(&set));
    set_free(&set);
}

int LLVMFuzzerTestOneInput(const u8 *bytes, size_t length) {
    struct set_bytes stream = {bytes, length};
    enum set_type type;
    if (set_read_first_line(&stream, &type) == SET_FORMAT_VERSION)
        apply_stream(stream, type, false);
    char *text = strndup(length ? (const char *)bytes : "", length);
    for (type = SET_OF_ADDRESSES; type <= SET_OF_HOSTS; type++) {
        struct set_writer writer = {0};
        set_value_parse(type, text, length % 2, SET_EXPIRES_NEVER, &writer, &(struct error){0});
        set_write_seal(&writer);
        apply_stream((struct set_bytes){writer.bytes.data, writer.bytes.length}, type, true);
        vector_free(&writer.bytes);
    }
    free(text);
    return 0;
}
