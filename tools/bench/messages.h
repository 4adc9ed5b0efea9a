// What generated connections carry: a request or a ClientHello, and then text.
#pragma once

#include "gpuwire/device/types.h"

enum { HEAD_MAX_BYTES = 640 };

// Why a message is meant to be blocked. scripts/bench_lists.py lists the name and the content.
enum violation { HARMLESS, BY_PATH, BY_HOST, BY_SERVER_NAME, BY_CONTENT, VIOLATION_END };

enum head_kind { HEAD_HTTP, HEAD_TLS, HEAD_NONE };

struct bench_message {
    u32 number;
    enum head_kind head;
    enum violation violation;
    bool near_misses;  // fill the body with near misses of listed literals, and not text
    bool full_headers; // make the head as large as a browser's
    u32 total_bytes;
};

// Needs HEAD_MAX_BYTES to spare. Returns how many bytes a filter must see to decide on it.
u32 message_write(u8 *bytes, const struct bench_message *message);

// Markup, JSON and sentences of made-up words, too varied for a matcher's caches. The same seed
// gives the same bytes.
void prose_fill(u8 *bytes, u32 length, u32 seed);
