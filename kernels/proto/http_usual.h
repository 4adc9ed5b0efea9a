// Recognises the usual request head, in far fewer steps than http_head.h parses any: a common
// method, a plain path, HTTP/1.x, lines that end in CRLF, and at most one Host and one length.
// Whatever these functions accept, http_head.h must read alike.
#pragma once

#include "kernels/proto/usual_message.h"

enum { HTTP_START_BYTES = 8, HTTP_LEAST_USUAL_BYTES = sizeof "GET / HTTP/1.1\r\n\r\n" - 1 };

// `start` must be a compile-time constant.
DEVICE u32 http_method_if_start(struct text start, u64 word) {
    u64 mask = ~0ULL >> (64 - 8 * start.length);
    return (word & mask) == text_first_word(start) ? start.length - 2 : 0;
}

// The length of the common method that a path follows, or 0. The text has HTTP_START_BYTES or more.
DEVICE u32 http_usual_method_bytes(struct text text) {
    u32 words[2];
    bytes_load_words(words, 2, text.bytes, HTTP_START_BYTES, 0);
#define STARTS(method) http_method_if_start(TEXT(method " /"), (u64)words[1] << 32 | words[0])
    return STARTS("GET") | STARTS("POST") | STARTS("HEAD") | STARTS("PUT") | STARTS("DELETE") |
           STARTS("PATCH");
#undef STARTS
}

// For the first line feed of a head that starts with a usual method.
DEVICE bool http_has_usual_version(struct text head, u32 line_feed) {
    enum { LEAST_LINE_FEED = HTTP_LEAST_USUAL_BYTES - 3 };
    if (line_feed < LEAST_LINE_FEED)
        return false;
    const u8 *end = head.bytes + line_feed;
    return (bytes_load_before(end - 2) == text_first_word(TEXT(" HTTP/1."))) &
           (u32)byte_is_digit(end[-2]) & (end[-1] == '\r');
}

// The parts of a whole, usual head that its first line feed tells.
DEVICE struct http_head http_usual_head(struct text head, u32 line_feed) {
    enum { VERSION_BYTES = sizeof " HTTP/1.1\r" - 1 };
    u32 method_bytes = http_usual_method_bytes(head);
    return (struct http_head){
        .method = text_before(head, method_bytes),
        .target = text_from(text_before(head, line_feed - VERSION_BYTES), method_bytes + 1),
        .fields = text_from(text_before(head, head.length - 2), line_feed + 1),
        .length = head.length,
        .has_version = true};
}

#if WARP_LANES > 1

// Lane i gets the offset of the i-th line feed. Returns the number of lines, up to the first one
// that may be empty, or 0 if the lanes or the bytes end first.
DEVICE u32 http_find_lines(struct text text, u32 *line_feed) {
    u32 count = 0;
    u32 previous = 0;
    ROLLED
    for (u32 at = 0; at < text.length && count < WARP_LANES; at += WARP_LANES) {
        u32 i = at + lane_index();
        u32 found = warp_ballot(i < text.length && text.bytes[i] == '\n');
        ROLLED
        for (; found; found &= found - 1) {
            u32 end = at + lowest_bit(found);
            *line_feed = lane_index() == count++ ? end : *line_feed;
            if (end - previous <= 2)
                return count <= WARP_LANES ? count : 0;
            previous = end;
        }
    }
    return 0;
}

// The part of `whole` that a lane has as `own`.
DEVICE struct text text_of_lane(struct text whole, struct text own, u32 lane) {
    u32 both = warp_shuffle((own.bytes ? own.bytes - whole.bytes : 0) << 16 | own.length, lane);
    return text_of(whole.bytes + (both >> 16), both & 0xffff);
}

// Cuts the query off the target. Returns false if the path needs normalising.
DEVICE bool http_take_plain_path(struct text *target) {
    u32 traits = 0;
    ROLLED
    for (u32 at = 0; at < target->length; at += WARP_LANES) {
        u32 i = min_u32(at + lane_index(), target->length - 1);
        const u8 *own = target->bytes + i;
        target->length = warp_min(*own == '?' || *own == '#' ? i : target->length);
        traits |= i < target->length ? http_byte_traits(own[-1], *own) : 0;
    }
    return !warp_ballot(traits);
}

// What one lane makes of its header line.
struct usual_field {
    u32 number;
    bool is_host, is_length, is_unusual;
};

// The line is not empty, and its CRLF follows it.
DEVICE struct usual_field http_read_usual_field(struct text line, struct usual_message *usual) {
    enum { MOST_DIGITS = 9 };
    u32 words[KEYWORD_WORDS];
    bytes_load_words(words, KEYWORD_WORDS, line.bytes, line.length, 0);
    u32 colon = text_find(line, ':');
    if (!colon || colon == line.length)
        return (struct usual_field){.is_unusual = true};
#define NAMED(keyword) words_are_keyword(words, colon, TEXT(keyword))
    struct usual_field field = {
        .is_host = NAMED("host"),
        .is_length = NAMED("content-length"),
        .is_unusual =
            (bool)((u32)byte_is_blank(line.bytes[0]) | byte_is_blank(line.bytes[colon - 1]) |
                   NAMED("transfer-encoding") | NAMED("upgrade") | NAMED("expect"))};
#undef NAMED
    struct text value = text_trim(text_from(line, colon + 1));
    usual->name = text_before(line, colon);
    usual->value = value;
    u32 digits = field.is_length ? value.length : 0;
    field.is_unusual |= field.is_length & (digits - 1 >= MOST_DIGITS);
    ROLLED
    for (u32 i = 0; i < digits; i++) {
        field.is_unusual |= !byte_is_digit(value.bytes[i]);
        field.number = field.number * 10 + (value.bytes[i] - '0');
    }
    return field;
}

// Every lane of a warp calls it, for HTTP_START_BYTES to 64 KiB. Each lane takes a line. Returns
// false unless they start with a whole, usual head. The host is left as it was sent.
DEVICE bool http_read_usual(struct text text, struct usual_message *usual) {
    bool has_method = http_usual_method_bytes(text);
    u32 line_feed = 0;
    u32 lines = http_find_lines(text, &line_feed);
    u32 first_end = warp_shuffle(line_feed, 0);
    if (!has_method || !lines || !http_has_usual_version(text, first_end))
        return false;
    u32 own = lane_index();
    u32 start = warp_shuffle(line_feed, max_u32(own, 1) - 1) + 1;
    struct usual_field field = {0};
    usual->name = usual->value = text_of(NULL, 0);
    if (own && own < lines - 1)
        field = http_read_usual_field(text_from(text_before(text, line_feed - 1), start), usual);
    field.is_unusual |= own < lines && text.bytes[line_feed - 1] != '\r';
    u32 hosts = warp_ballot(field.is_host);
    u32 lengths = warp_ballot(field.is_length);
    if (warp_ballot(field.is_unusual) | (hosts & (hosts - 1)) | (lengths & (lengths - 1)))
        return false;

    usual->kind = MESSAGE_HTTP;
    usual->length = warp_shuffle(line_feed, lines - 1) + 1;
    usual->body_length = warp_or(field.number);
    usual->sent_host =
        hosts ? text_of_lane(text, usual->value, lowest_bit(hosts)) : text_of(NULL, 0);
    struct http_head head = http_usual_head(text_before(text, usual->length), first_end);
    usual->fields = (struct fields){.method = head.method,
                                    .host = usual->sent_host,
                                    .path = head.target,
                                    .headers = head.fields,
                                    .complete = true};
    return !byte_is_blank(head.target.bytes[head.target.length - 1]) &&
           http_take_plain_path(&usual->fields.path);
}

#endif
