// What generated connections carry: a request or a ClientHello, and then text.
#pragma once

#include "gpuwire/device/types.h"

enum { HEAD_MAX_BYTES = 640 };

// Why a message is meant to be blocked. scripts/bench_lists.py lists the name and the content.
enum offence { HARMLESS, BY_PATH, BY_HOST, BY_SERVER_NAME, BY_CONTENT, OFFENCE_END };

enum head_kind { HEAD_HTTP, HEAD_TLS, HEAD_NONE };

struct bench_message {
    u32 number;
    enum head_kind head;
    enum offence offence;
    bool near_misses; // in place of the text
    bool roomy;       // for a head of a browser's size
    u32 total_bytes;
};

// Needs HEAD_MAX_BYTES to spare. Returns how many bytes a filter must see to judge it.
u32 message_write(u8 *bytes, const struct bench_message *message);
