#include "daemon/observe/timed_table.h"

#include <stdlib.h>

#include "daemon/base/memory.h"

void timed_table_init(struct timed_table *table, size_t bucket_count) {
    *table = (struct timed_table){.buckets = allocate(bucket_count, sizeof *table->buckets),
                                  .bucket_count = bucket_count};
    for (u32 i = 0; i < TIMED_QUEUES; i++)
        TAILQ_INIT(&table->queues[i]);
}

void timed_table_free(struct timed_table *table) {
    free(table->buckets);
}

struct timed_item *timed_table_find(const struct timed_table *table, u64 key) {
    struct timed_item *item = LIST_FIRST(&table->buckets[key % table->bucket_count]);
    while (item && item->key != key)
        item = LIST_NEXT(item, in_bucket);
    return item;
}

void timed_table_add(struct timed_table *table, struct timed_item *item) {
    LIST_INSERT_HEAD(&table->buckets[item->key % table->bucket_count], item, in_bucket);
    TAILQ_INSERT_TAIL(&table->queues[item->queue], item, in_queue);
    table->count++;
}

void timed_table_remove(struct timed_table *table, struct timed_item *item) {
    LIST_REMOVE(item, in_bucket);
    TAILQ_REMOVE(&table->queues[item->queue], item, in_queue);
    table->count--;
}

struct timed_item *timed_table_due(const struct timed_table *table, u64 now_ns) {
    struct timed_item *first = NULL;
    for (u32 i = 0; i < TIMED_QUEUES; i++) {
        struct timed_item *item = TAILQ_FIRST(&table->queues[i]);
        if (item && item->due_ns <= now_ns && (!first || item->due_ns < first->due_ns))
            first = item;
    }
    return first;
}
