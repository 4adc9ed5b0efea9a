// The requests and ClientHellos of generated connections.
#include <stdio.h>
#include <string.h>

#include "kernels/net/reset.h"
#include "tools/bench/connections.h"

static const char browser_fields[] =
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0\r\n"
    "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8\r\n"
    "Accept-Language: en-GB,en;q=0.5\r\nAccept-Encoding: gzip, deflate, br\r\n"
    "Content-Type: text/plain\r\nConnection: keep-alive\r\n";

// The length has a fixed width, so that the head's own length does not depend on it.
static u32 write_request(char *head, const struct bench_message *message, const char *host) {
    static const char length_field[] = "Content-Length:%6u\r\n\r\n";
    u32 length =
        (u32)snprintf(head, HEAD_MAX_BYTES, "POST /%s%u HTTP/1.1\r\nHost: %s\r\n%s",
                      message->violation == BY_PATH ? "admin" : "p", message->number % 10000, host,
                      message->full_headers ? browser_fields : "");
    u32 head_bytes = length + (u32)snprintf(NULL, 0, length_field, 0U);
    snprintf(head + length, HEAD_MAX_BYTES - length, length_field,
             message->total_bytes - head_bytes);
    return head_bytes;
}

static u8 *put_next(u8 *at, u32 value, u32 bytes) {
    put_be(at, value, bytes);
    return at + bytes;
}

// The name comes last, after a dozen other extensions where there is room.
static u32 write_hello(u8 *hello, const struct bench_message *message, const char *host) {
    enum { RANDOM_BYTES = 32, OTHER_BYTES = 30, BEFORE_EXTENSIONS = 52 };
    u32 name_bytes = (u32)strlen(host);
    u32 others = message->full_headers ? 12 : 0;
    u32 extension_bytes = others * (4 + OTHER_BYTES) + 9 + name_bytes;
    u32 length = BEFORE_EXTENSIONS + extension_bytes;
    memset(hello, 0, length);
    u8 *at = put_next(put_next(hello, 0x160301, 3), length - 5, 2);
    at = put_next(put_next(at, 1U << 24 | (length - 9), 4), 0x0303, 2) + RANDOM_BYTES + 1;
    at = put_next(put_next(at, 0x00021301, 4), 0x0100, 2); // a cipher suite, and no compression
    at = put_next(at, extension_bytes, 2);
    for (u32 i = 0; i < others; i++)
        at = put_next(at, (0xff00 + i) << 16 | OTHER_BYTES, 4) + OTHER_BYTES;
    at = put_next(put_next(put_next(at, name_bytes + 5, 4), name_bytes + 3, 2), name_bytes, 3);
    memcpy(at, host, name_bytes + 1); // the head goes on over the NUL
    return length;
}

static u32 write_head(u8 *bytes, const struct bench_message *message) {
    char host[32] = "blocked.example";
    if (message->violation != BY_HOST && message->violation != BY_SERVER_NAME)
        snprintf(host, sizeof host, "w%u.example", message->number % 100000);
    if (message->head == HEAD_TLS)
        return write_hello(bytes, message, host);
    if (message->head == HEAD_HTTP)
        return write_request((char *)bytes, message, host);
    bytes[0] = '<'; // which starts neither
    return 1;
}

// The literals of near_miss() in scripts/bench_lists.py, each with one inner byte changed. That is
// any one, so that whichever part of a literal a matcher looks for first is mostly there.
static void fill_with_near_misses(u8 *bytes, u32 at, const struct bench_message *message) {
    enum { LISTED = 99999, TOKEN_AT = 8, TOKEN_BYTES = 8, LITERAL_BYTES = 24 };
    static const u8 literal[] = "/assets/........-min.js?";
    for (u64 random = message->number; at < message->total_bytes; at += LITERAL_BYTES) {
        random = random * 6364136223846793005 + 1442695040888963407;
        u64 token = (random >> 40) % LISTED * 0x9e3779b97f;
        memcpy(bytes + at, literal, LITERAL_BYTES);
        for (u32 i = 0; i < TOKEN_BYTES; i++)
            bytes[at + TOKEN_AT + i] = "abcdefghijklmnopqrstuvwxyz234567"[token >> 5 * i & 31];
        bytes[at + 1 + (u16)(random >> 24) % (LITERAL_BYTES - 2)] = '~';
    }
}

u32 message_write(u8 *bytes, const struct bench_message *message) {
    u32 length = write_head(bytes, message);
    if (message->violation == BY_CONTENT)
        length += (u32)snprintf((char *)bytes + length, HEAD_MAX_BYTES - length, "bad-content");
    if (message->near_misses)
        fill_with_near_misses(bytes, length, message);
    else if (length < message->total_bytes)
        prose_fill(bytes + length, message->total_bytes - length, message->number);
    return length;
}
