// Finds the server name (RFC 6066 section 3) in a ClientHello (RFC 8446 section 4.1.2), which may
// be spread over any number of records.
#pragma once

#include "kernels/util/text.h"

enum { TLS_ALERT = 21, TLS_HANDSHAKE = 22, TLS_RECORD_HEADER_BYTES = 5, TLS_MAX_NAME_BYTES = 255 };

enum { TLS_CLIENT_HELLO = 1, TLS_SERVER_NAME = 0 }; // types of a message and of an extension

struct tls_hello {
    u32 length; // the length of its records; 0 if the bytes end first
    u32 wanted; // the whole ClientHello takes at least this many bytes
    u32 name_length;
    bool has_name;
    bool ambiguous; // its lengths disagree, or it has two names
    u8 name[TLS_MAX_NAME_BYTES] __attribute__((aligned(VEC16_BYTES))); // for bytes_find
};

// Reads handshake bytes, and steps over the records' headers.
struct tls_cursor {
    struct text bytes;
    u32 at;
    u32 record_left;
    u32 taken;  // handshake bytes read so far
    u32 number; // the integer that tls_cross_records has read
    bool ran_out, broken;
};

// Some servers ignore warning alerts, even before the ClientHello.
DEVICE void tls_enter_record(struct tls_cursor *cursor) {
    const u8 *header = cursor->bytes.bytes + cursor->at;
    u32 left = cursor->bytes.length - cursor->at;
    cursor->broken = (left >= 1 && header[0] != TLS_HANDSHAKE && header[0] != TLS_ALERT) ||
                     (left >= 2 && header[1] != 3);
    cursor->ran_out = left < TLS_RECORD_HEADER_BYTES;
    if (cursor->broken || cursor->ran_out)
        return;
    u32 length = (u32)header[3] << 8 | header[4];
    if (header[0] == TLS_HANDSHAKE) {
        cursor->at += TLS_RECORD_HEADER_BYTES;
        cursor->record_left = length;
        return;
    }
    cursor->broken = length != 2;
    cursor->ran_out = left < TLS_RECORD_HEADER_BYTES + 2;
    cursor->at += cursor->ran_out ? 0 : TLS_RECORD_HEADER_BYTES + 2;
}

DEVICE bool tls_cursor_sound(const struct tls_cursor *cursor) {
    return !cursor->ran_out && !cursor->broken;
}

DEVICE u32 tls_bytes_in_reach(const struct tls_cursor *cursor) {
    return tls_cursor_sound(cursor)
               ? min_u32(cursor->record_left, cursor->bytes.length - cursor->at)
               : 0;
}

DEVICE void tls_advance(struct tls_cursor *cursor, u32 count) {
    cursor->at += count;
    cursor->record_left -= count;
    cursor->taken += count;
}

// Skips or reads `count` bytes across records. By value, so that the cursor can stay in registers.
DEVICE_CALL struct tls_cursor tls_cross_records(struct tls_cursor cursor, u32 count, bool reads) {
    cursor.number = 0;
    while (count && tls_cursor_sound(&cursor)) {
        u32 step = min_u32(reads ? 1 : count, tls_bytes_in_reach(&cursor));
        if (!cursor.record_left)
            tls_enter_record(&cursor);
        else
            cursor.ran_out = !step;
        if (reads && step)
            cursor.number = cursor.number << 8 | cursor.bytes.bytes[cursor.at];
        tls_advance(&cursor, step);
        count -= step;
    }
    return cursor;
}

DEVICE void tls_skip(struct tls_cursor *cursor, u32 count) {
    if (count <= tls_bytes_in_reach(cursor))
        tls_advance(cursor, count);
    else
        *cursor = tls_cross_records(*cursor, count, false);
}

// Reads a big-endian integer. Returns 0 once the cursor has run out or met malformed bytes.
DEVICE u32 tls_number(struct tls_cursor *cursor, u32 bytes) {
    if (bytes > tls_bytes_in_reach(cursor)) {
        *cursor = tls_cross_records(*cursor, bytes, true);
        return tls_cursor_sound(cursor) ? cursor->number : 0;
    }
    u32 value = 0;
    for (u32 i = 0; i < bytes; i++)
        value = value << 8 | cursor->bytes.bytes[cursor->at + i];
    tls_advance(cursor, bytes);
    return value;
}

// Reads the length of a vector, and returns where the vector ends, which must be within `limit`.
DEVICE u32 tls_open_vector(struct tls_cursor *cursor, u32 length_bytes, u32 limit) {
    cursor->broken |= cursor->taken + length_bytes > limit;
    u32 length = tls_number(cursor, length_bytes);
    cursor->broken |= cursor->taken + length > limit;
    return cursor->taken + length;
}

DEVICE void tls_skip_vector(struct tls_cursor *cursor, u32 length_bytes, u32 limit) {
    u32 end = tls_open_vector(cursor, length_bytes, limit);
    tls_skip(cursor, end - cursor->taken);
}

DEVICE void tls_read_names(struct tls_cursor *cursor, u32 limit, struct tls_hello *hello) {
    u32 list_end = tls_open_vector(cursor, 2, limit);
    while (cursor->taken < list_end && tls_cursor_sound(cursor)) {
        bool host_name = tls_number(cursor, 1) == 0;
        u32 end = tls_open_vector(cursor, 2, list_end);
        u32 length = end - cursor->taken;
        hello->ambiguous |= host_name && (hello->has_name || length > TLS_MAX_NAME_BYTES);
        if (host_name && !hello->has_name && length <= TLS_MAX_NAME_BYTES) {
            ROLLED
            for (u32 i = 0; i < length; i++)
                hello->name[i] = tls_number(cursor, 1);
            hello->name_length = length;
            hello->has_name = tls_cursor_sound(cursor);
            // A server written in C would end the name there.
            hello->ambiguous |= hello->has_name && bytes_find(hello->name, length, 0) < length;
        }
        tls_skip(cursor, end - cursor->taken);
    }
}

// Parses the ClientHello from after its version up to `end`.
DEVICE void tls_read_body(struct tls_cursor *cursor, u32 end, struct tls_hello *hello) {
    enum { RANDOM_BYTES = 32 };
    cursor->broken |= cursor->taken + RANDOM_BYTES > end;
    tls_skip(cursor, RANDOM_BYTES);
    tls_skip_vector(cursor, 1, end); // the session ID
    tls_skip_vector(cursor, 2, end); // cipher suites
    tls_skip_vector(cursor, 1, end); // compression methods
    if (cursor->taken == end)
        return;
    u32 extensions_end = tls_open_vector(cursor, 2, end);
    while (cursor->taken < extensions_end && tls_cursor_sound(cursor)) {
        cursor->broken |= cursor->taken + 2 > extensions_end;
        u32 type = tls_number(cursor, 2);
        u32 extension_end = tls_open_vector(cursor, 2, extensions_end);
        if (type == TLS_SERVER_NAME && cursor->taken < extension_end)
            tls_read_names(cursor, extension_end, hello);
        tls_skip(cursor, extension_end - cursor->taken);
    }
    tls_skip(cursor, end - cursor->taken);
}

// Returns an enum likeness. For LIKE_SURELY, it fills `hello` as far as the bytes go. A malformed
// ClientHello counts as whole once there are as many bytes as it announced.
DEVICE_CALL u32 tls_read(struct text bytes, struct tls_hello *hello) {
    struct tls_cursor cursor = {.bytes = bytes};
    bool other_type = tls_number(&cursor, 1) != TLS_CLIENT_HELLO && tls_cursor_sound(&cursor);
    u32 end = tls_number(&cursor, 3);
    bool old_version = tls_number(&cursor, 2) >> 8 < 3 && tls_cursor_sound(&cursor);
    if (other_type || old_version || cursor.broken || end > 0xffff * 2)
        return LIKE_NOT;
    if (cursor.ran_out)
        return LIKE_START;

    end += 4;
    hello->has_name = hello->ambiguous = false;
    tls_read_body(&cursor, end, hello);
    hello->ambiguous |= cursor.broken;
    hello->wanted = cursor.at + end - min_u32(cursor.taken, end);
    bool whole = cursor.broken ? bytes.length >= hello->wanted : !cursor.ran_out;
    hello->length = whole ? hello->wanted : 0;
    return LIKE_SURELY;
}
