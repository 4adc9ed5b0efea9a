// A hash table of items that fall due. An item waits in one of a few queues, each for a time of its
// own, so every queue is in order without sorting.
#pragma once

#include <stddef.h>
#include <sys/queue.h>

#include "lib/short_names.h"

enum { TIMED_QUEUES = 4 };

// The start of the caller's struct.
struct timed_item {
    u64 key; // a hash that senders cannot foresee
    u64 due_ns;
    u32 queue;
    LIST_ENTRY(timed_item) in_bucket;
    TAILQ_ENTRY(timed_item) in_queue;
};

struct timed_table {
    LIST_HEAD(timed_bucket, timed_item) * buckets;
    size_t bucket_count, count;
    TAILQ_HEAD(timed_queue_head, timed_item) queues[TIMED_QUEUES];
};

// The table must not move afterwards, and must be empty when it is freed.
void timed_table_init(struct timed_table *table, size_t bucket_count);
void timed_table_free(struct timed_table *table);

struct timed_item *timed_table_find(const struct timed_table *table, u64 key);
// Set the item's key, time and queue first.
void timed_table_add(struct timed_table *table, struct timed_item *item);
void timed_table_remove(struct timed_table *table, struct timed_item *item);

// The item that falls due first, if it does by `now_ns`, or else NULL.
struct timed_item *timed_table_due(const struct timed_table *table, u64 now_ns);
