// The backlog stores bytes that lie too far beyond a gap for the flow's reassembly buffer. A fast
// sender has megabytes in flight by the time it retransmits a lost segment, and if that segment
// gives the size of a chunk or a body, none of them can be parsed until it arrives.
//
// The bytes are kept in pages, each a large buffer. A directory in a small buffer lists the pages.
#pragma once

#include "kernels/flow/reassembly.h"

enum {
    BACKLOG_BYTES = 16 << 20, // Linux's largest send buffer is 4 MiB by default
    BACKLOG_PAGE_BYTES = LARGE_BUFFER_BYTES,
    BACKLOG_PAGES = SMALL_BUFFER_BYTES / sizeof(struct reasm_buffer),
};

static_assert(BACKLOG_BYTES / BACKLOG_PAGE_BYTES + 2 <= BACKLOG_PAGES, "pages would collide");

struct backlog {
    struct buffer_ref directory; // the caller locks it, except to start, spare or release it
    u32 begin;                   // the sequence number of the first page that may be in use
    u32 end;                     // the sequence number after the last byte
};

DEVICE u32 backlog_page_start(u32 seq) {
    return seq - seq % BACKLOG_PAGE_BYTES;
}

DEVICE_CALL bool backlog_start(const struct pool_user *user, struct backlog *backlog, u32 seq) {
    if (!buffer_alloc(user, SMALL_BUFFER_BYTES, true, &backlog->directory))
        return false;
    any_u64 *words = (any_u64 *)buffer_data(user, backlog->directory);
    for (u32 i = 0; i < SMALL_BUFFER_BYTES / sizeof *words; i++)
        words[i] = 0;
    backlog->begin = backlog_page_start(seq);
    backlog->end = seq;
    return true;
}

DEVICE struct reasm_buffer *backlog_page(const struct pool_user *user,
                                         const struct backlog *backlog, u32 seq) {
    return (struct reasm_buffer *)buffer_data(user, backlog->directory) +
           seq / BACKLOG_PAGE_BYTES % BACKLOG_PAGES;
}

// Unless `grows` is set, no page is added, and the segment is only merged with the existing pages.
// A new page never evicts another flow's buffer, since the sender can simply retransmit.
DEVICE_CALL u32 backlog_add(const struct pool_user *user, struct backlog *backlog,
                            struct segment segment, bool grows) {
    u32 result = REASM_KNOWN;
    while (segment.text.length) {
        struct reasm_buffer *page = backlog_page(user, backlog, segment.seq);
        u32 start = backlog_page_start(segment.seq);
        struct segment part = segment_before(segment, start + BACKLOG_PAGE_BYTES);
        segment = segment_from(segment, segment_end(part));
        if (!page->extent && !grows)
            continue;
        if (page->extent && !buffer_lock(user, &page->ref))
            return REASM_LOST;
        if (!page->extent && !buffer_alloc(user, BACKLOG_PAGE_BYTES, false, &page->ref))
            return max_u32(result, REASM_NO_BUFFER);
        page->base = start;
        result = max_u32(result, reasm_put(user, page, part));
        buffer_unlock(user, &page->ref, BUFFER_NEEDED);
        backlog->end = seq_max(backlog->end, segment_end(part));
    }
    return result;
}

// Frees the pages that lie wholly before `seq`.
DEVICE_CALL void backlog_trim(const struct pool_user *user, struct backlog *backlog, u32 seq) {
    u32 pages = (backlog_page_start(seq) - backlog->begin) / BACKLOG_PAGE_BYTES;
    for (u32 i = 0; i < min_u32(pages, BACKLOG_PAGES); i++)
        reasm_forget(user, backlog_page(user, backlog, backlog->begin + i * BACKLOG_PAGE_BYTES));
    backlog->begin = backlog_page_start(seq);
    if (pages)
        buffer_renew(user, &backlog->directory);
}

DEVICE_CALL void backlog_make_spare(const struct pool_user *user, struct backlog *backlog) {
    if (!buffer_lock(user, &backlog->directory))
        return;
    for (u32 seq = backlog->begin; seq_before(seq, backlog->end); seq += BACKLOG_PAGE_BYTES)
        buffer_make_spare(user, &backlog_page(user, backlog, seq)->ref);
    buffer_unlock(user, &backlog->directory, BUFFER_SPARE);
}

DEVICE_CALL void backlog_release(const struct pool_user *user, struct backlog *backlog) {
    if (!buffer_lock(user, &backlog->directory))
        return;
    backlog_trim(user, backlog, backlog->end + BACKLOG_PAGE_BYTES);
    buffer_unlock(user, &backlog->directory, BUFFER_FREE);
}
