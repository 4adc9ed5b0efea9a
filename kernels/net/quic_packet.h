// Reads QUIC's long headers (RFC 9000 section 17.2), and the frames of an Initial packet.
#pragma once

#include "kernels/util/text.h"

enum { QUIC_PORT = 443, QUIC_MAX_ID_BYTES = 20, QUIC_LEAST_FIRST_DATAGRAM = 1200 };

// The versions whose Initials can be read. Servers still accept the last drafts.
enum quic_version { QUIC_V1, QUIC_V2, QUIC_DRAFT_29, QUIC_DRAFT_23, QUIC_UNKNOWN };

// As version 1 numbers them.
enum quic_type { QUIC_INITIAL, QUIC_EARLY_DATA, QUIC_HANDSHAKE, QUIC_RETRY };

struct quic_header {
    struct text packet; // all of it, up to the next one in the datagram
    struct text destination;
    u32 number_at; // the offset of the packet number
    u32 version, type;
};

DEVICE bool quic_has_long_header(struct text datagram) {
    enum { LEAST_BYTES = 7 };
    return datagram.length >= LEAST_BYTES && datagram.bytes[0] & 0x80;
}

// This and the next need a long header.
DEVICE u32 quic_version_number(struct text datagram) {
    const u8 *bytes = datagram.bytes;
    return (u32)bytes[1] << 24 | bytes[2] << 16 | bytes[3] << 8 | bytes[4];
}

DEVICE u32 quic_version_of(struct text datagram) {
    const u32 draft = 0xff000000;
    u32 number = quic_version_number(datagram);
    if (number == 1 || number == draft + 33 || number == draft + 34)
        return QUIC_V1;
    if (number == 0x6b3343cf)
        return QUIC_V2;
    if (number == 0xfaceb002 || number == 0xfaceb00e) // mvfst, as Meta's apps have it
        return QUIC_DRAFT_23;
    if (number < draft + 23 || number > draft + 32)
        return QUIC_UNKNOWN;
    return number < draft + 29 ? QUIC_DRAFT_23 : QUIC_DRAFT_29;
}

// Reads from `bytes`. A read beyond their end gives zeros, and sets `broken`.
struct quic_cursor {
    struct text bytes;
    u32 at;
    bool broken;
};

DEVICE struct text quic_take(struct quic_cursor *cursor, u32 count) {
    cursor->broken |= count > cursor->bytes.length - cursor->at;
    struct text taken = text_of(cursor->bytes.bytes + cursor->at, cursor->broken ? 0 : count);
    cursor->at += taken.length;
    return taken;
}

DEVICE u32 quic_byte(struct quic_cursor *cursor) {
    struct text byte = quic_take(cursor, 1);
    return byte.length ? byte.bytes[0] : 0;
}

// RFC 9000 section 16. Any value beyond 2^30 comes back as that.
DEVICE u32 quic_integer(struct quic_cursor *cursor) {
    const u64 most = 1 << 30;
    u32 first = quic_byte(cursor);
    struct text rest = quic_take(cursor, (1U << (first >> 6)) - 1);
    u64 value = first & 0x3f;
    ROLLED
    for (u32 i = 0; i < rest.length; i++)
        value = value << 8 | rest.bytes[i];
    return value < most ? value : most;
}

// Takes the next packet from the datagram. Returns false unless it is a whole one with a long
// header, of a known version.
DEVICE_CALL bool quic_next_packet(struct text *datagram, struct quic_header *header) {
    if (!quic_has_long_header(*datagram) || quic_version_of(*datagram) == QUIC_UNKNOWN)
        return false;
    struct quic_cursor cursor = {.bytes = *datagram, .at = 5};
    header->version = quic_version_of(*datagram);
    // RFC 9369 section 3.2: version 2 counts the types from 1.
    header->type = ((u32)(datagram->bytes[0] >> 4) - (header->version == QUIC_V2)) & 3;
    header->destination = quic_take(&cursor, quic_byte(&cursor));
    quic_take(&cursor, quic_byte(&cursor)); // the source's ID
    if (header->type == QUIC_INITIAL)
        quic_take(&cursor, quic_integer(&cursor)); // the token
    u32 length = quic_integer(&cursor);
    header->number_at = cursor.at;
    quic_take(&cursor, length);
    if (cursor.broken || header->type == QUIC_RETRY ||
        header->destination.length > QUIC_MAX_ID_BYTES)
        return false;
    header->packet = text_before(*datagram, cursor.at);
    *datagram = text_from(*datagram, cursor.at);
    return true;
}

// Takes packets from the datagram up to and including its next Initial, if it has one.
DEVICE bool quic_next_initial(struct text *datagram, struct quic_header *header) {
    while (quic_has_long_header(*datagram) && quic_next_packet(datagram, header))
        if (header->type == QUIC_INITIAL)
            return true;
    return false;
}

DEVICE bool quic_has_initial(struct text datagram) {
    struct quic_header header;
    return quic_next_initial(&datagram, &header);
}

// Most of an Initial is often padding, so this takes many bytes at a time.
DEVICE void quic_skip_padding(struct quic_cursor *cursor) {
    enum { WORDS = 4 };
    ROLLED
    while (cursor->at + WORDS * sizeof(u32) <= cursor->bytes.length) {
        u32 words[WORDS];
        bytes_load_words(words, WORDS, cursor->bytes.bytes, cursor->bytes.length, (int)cursor->at);
        if (words[0] | words[1] | words[2] | words[3])
            break;
        cursor->at += sizeof words;
    }
    ROLLED
    while (cursor->at < cursor->bytes.length && !cursor->bytes.bytes[cursor->at])
        cursor->at++;
}

DEVICE void quic_skip_integers(struct quic_cursor *cursor, u32 count) {
    ROLLED
    for (u32 i = 0; i < count && !cursor->broken; i++)
        quic_integer(cursor);
}

// A part of the client's TLS handshake.
struct quic_crypto {
    struct text text;
    u32 offset;
};

// Finds the next CRYPTO frame that is not empty. It sets `broken` at a frame that is malformed, or
// that no Initial may hold (RFC 9000 section 12.4).
DEVICE_CALL bool quic_next_crypto(struct quic_cursor *frames, struct quic_crypto *crypto) {
    enum { PING = 1, ACK, ACK_WITH_ECN, CRYPTO = 6, CONNECTION_CLOSE = 0x1c };
    struct quic_cursor cursor = *frames; // a local copy stays in registers
    bool found = false;
    while (!found && !cursor.broken) {
        quic_skip_padding(&cursor);
        if (cursor.at == cursor.bytes.length)
            break;
        u32 type = quic_integer(&cursor);
        if (type == CRYPTO) {
            crypto->offset = quic_integer(&cursor);
            crypto->text = quic_take(&cursor, quic_integer(&cursor));
            found = crypto->text.length;
        } else if (type == ACK || type == ACK_WITH_ECN || type == CONNECTION_CLOSE) {
            quic_skip_integers(&cursor, 2);
            u32 count = quic_integer(&cursor); // of ranges, or of bytes in the reason
            if (type == CONNECTION_CLOSE)
                quic_take(&cursor, count);
            else
                quic_skip_integers(&cursor, 2 * count + (type == ACK ? 1 : 4));
        } else {
            cursor.broken |= type > PING;
        }
    }
    *frames = cursor;
    return found;
}
