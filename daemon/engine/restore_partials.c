#include "daemon/engine/restore_partials.h"

#include <assert.h>

#include "kernels/flow/quic_clients.h"

struct saved_partials {
    const struct saved_partial *fragments, *hellos, *end;
    u32 latest_s;
};

// Messages do not age while no daemon runs, so the two engines' clocks need not agree.
static struct saved_partials partials_in(const struct mirror_file *saved) {
    const struct mirror_header *header = mirror_file_header(saved);
    struct saved_partials all = {.fragments = mirror_file_partials(saved, header)};
    all.hellos = all.fragments + header->partial_count;
    all.end = all.hellos + header->partial_count;
    bool any = false;
    for (const struct saved_partial *entry = all.fragments; entry < all.end; entry++) {
        if (entry->key && (!any || (int)(entry->seen_s - all.latest_s) > 0))
            all.latest_s = entry->seen_s;
        any |= entry->key != 0;
    }
    return all;
}

static bool is_restored(const struct saved_partials *all, const struct saved_partial *entry,
                        const int *ports) {
    return entry->is_open && ports[entry->port] >= 0 &&
           all->latest_s - entry->seen_s <= PARTIAL_SECONDS;
}

u32 restore_partial_ports(const struct mirror_file *saved, const int *ports) {
    struct saved_partials all = partials_in(saved);
    u32 bits = 0;
    for (const struct saved_partial *entry = all.fragments; entry < all.end; entry++)
        if (is_restored(&all, entry, ports))
            bits |= 1U << ports[entry->port];
    return bits;
}

// A message that finds no place leaves a tombstone instead.
static void add_lost(const struct partial_table *table, struct partial lost, u64 client) {
    enum undecided_cause cause;
    struct partial_ref ref = partial_try(table, lost, &cause);
    assert(ref.bucket); // no worker runs yet, so none has the lock
    if (ref.partial) {
        ref.partial->state = PARTIAL_LOST;
        partial_save(table, ref, PARTIAL_LOST, client);
    } else if (cause == CAUSE_NO_BUFFER) {
        partial_bury(&ref.bucket->tombstones, lost.key, lost.seen_s);
    }
    partial_unlock(ref);
}

static struct quic_client client_of(const struct datagram_tables *tables, u64 id, u32 port,
                                    u32 now_s) {
    return quic_client_find(tables, id, port, now_s, PARTIAL_SECONDS);
}

// A client that the server has answered sends to another ID, under keys that are gone. Its Initials
// are then refused because the client is known.
void restore_partials(const struct datagram_tables *tables, const struct mirror_file *saved,
                      const int *ports, u32 now_s) {
    struct saved_partials all = partials_in(saved);
    for (const struct saved_partial *entry = all.fragments; entry < all.end; entry++) {
        if (!is_restored(&all, entry, ports))
            continue;
        bool is_hello = entry >= all.hellos;
        struct partial lost = {.key = entry->key,
                               .seen_s = now_s - (all.latest_s - entry->seen_s),
                               .source = entry->source,
                               .port = (u8)ports[entry->port]};
        add_lost(is_hello ? &tables->hellos : &tables->fragments, lost, entry->client);
        if (is_hello) {
            struct quic_client client = client_of(tables, entry->client, lost.port, now_s);
            quic_client_save(&client, CLIENT_KNOWN);
        }
    }
}

static bool copy_buckets(const struct partial_table *table, restored_copier *copy,
                         const void *context) {
    for (const struct partial_bucket *bucket = table->buckets;
         bucket < table->buckets + table->bucket_count; bucket++)
        if (bucket->ways[0].state && !copy(context, bucket, sizeof *bucket))
            return false;
    return true;
}

// The table of clients is too large to search, so the new mirror says which of them there are.
bool restored_partials_copy(const struct datagram_tables *tables, restored_copier *copy,
                            const void *context) {
    for (u32 i = 0; i < tables->hellos.bucket_count * PARTIAL_WAYS; i++) {
        const struct saved_partial *entry = &tables->hellos.saved[i];
        if (entry->is_open &&
            !copy(context, client_of(tables, entry->client, entry->port, entry->seen_s).bucket,
                  sizeof *tables->clients))
            return false;
    }
    return copy_buckets(&tables->fragments, copy, context) &&
           copy_buckets(&tables->hellos, copy, context);
}
