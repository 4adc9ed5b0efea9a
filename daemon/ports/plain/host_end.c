#include "daemon/ports/plain/host_end.h"

// Each index has its own pair of cache lines, since each has a different writer.
enum { INDEX_BYTES = 128 };

static void *carve(u8 **space, size_t bytes) {
    void *start = *space;
    *space += round_up(bytes, INDEX_BYTES);
    return start;
}

static u32 *carve_index(u8 **space, u32 first) {
    u32 *index = carve(space, sizeof *index);
    *index = first;
    return index;
}

static struct gw_ring carve_ring(u8 **space, u32 slots, size_t slot_bytes, u32 first) {
    struct gw_ring ring = {.mask = slots - 1, .next = first, .published = first};
    ring.producer = carve_index(space, first);
    ring.consumer = carve_index(space, first);
    ring.slots = carve(space, slots * slot_bytes);
    return ring;
}

struct gw_ring host_ring_create(struct queue_map *queue_map, u32 slots, size_t slot_bytes,
                                struct error *error) {
    u8 *space = queue_map_map(queue_map, 2UL * INDEX_BYTES + slots * slot_bytes, error);
    return space ? carve_ring(&space, slots, slot_bytes, 0) : (struct gw_ring){0};
}

bool host_end_create(struct host_end *end, struct gw_raw_queue *queue, struct plain_shape shape,
                     struct queue_map *queue_map, struct error *error) {
    enum { PIECES = 12 };
    size_t descriptor_bytes = sizeof(struct gw_plain_descriptor);
    size_t origin_bytes = shape.origins ? shape.rx_slots * sizeof(struct capture_metadata) : 0;
    size_t sent_origin_bytes =
        shape.sent_origins ? shape.tx_slots * sizeof(struct capture_metadata) : 0;
    u8 *space = queue_map_map(queue_map,
                              (shape.rx_slots + shape.tx_slots) * descriptor_bytes +
                                  shape.free_slots * sizeof(u64) + origin_bytes +
                                  sent_origin_bytes + (size_t)PIECES * INDEX_BYTES,
                              error);
    if (!space)
        return false;
    end->rx = carve_ring(&space, shape.rx_slots, descriptor_bytes, shape.first_index);
    end->tx = carve_ring(&space, shape.tx_slots, descriptor_bytes, shape.first_index);
    end->free = carve_ring(&space, shape.free_slots, sizeof(u64), shape.first_index);
    end->origins = shape.origins ? carve(&space, origin_bytes) : NULL;
    end->sent_origins = shape.sent_origins ? carve(&space, sent_origin_bytes) : NULL;

    struct gw_ring done = end->tx;
    done.producer = end->tx.consumer;
    done.consumer = carve_index(&space, shape.first_index);
    *queue = (struct gw_raw_queue){.format = GW_FORMAT_PLAIN, .can_wait = true};
    queue->plain = (struct gw_plain_queue){.rings = {end->rx, end->tx, done, end->free},
                                           .rx_metadata = end->origins,
                                           .tx_metadata = end->sent_origins};
    return true;
}

struct frame host_end_sent_frame(const struct host_end *end, u32 i) {
    const struct gw_plain_descriptor *sent = GW_RING_SLOT(&end->tx, struct gw_plain_descriptor, i);
    return (struct frame){.bytes = (const u8 *)sent->buffer,
                          .length = sent->length,
                          .origin = end->sent_origins[(end->tx.next + i) & end->tx.mask]};
}

void host_end_offer_many(struct host_end *end, const struct gw_plain_descriptor *descriptors,
                         const struct capture_metadata *origins, u32 count) {
    for (u32 done = 0, run; done < count; done += run, end->rx.next += run) {
        u32 slot = GW_RING_INDEX(&end->rx, 0);
        run = min_u32(count - done, end->rx.mask + 1 - slot);
        memcpy((struct gw_plain_descriptor *)end->rx.slots + slot, descriptors + done,
               run * sizeof *descriptors);
        if (end->origins)
            memcpy(end->origins + slot, origins + done, run * sizeof *origins);
    }
}
