#include "tests/mlx5/model/buffer.h"

enum { BUCKETS = 1 << 16, BYTES_PER_BUCKET = 2048 };

static struct index {
    LIST_HEAD(, buffer) buckets[BUCKETS]; // by first byte
    uint64_t longest;
} held[2];

// The NIC touches no more of a buffer than a frame can fill.
static uint64_t reach(const struct buffer *buffer) {
    return smaller(buffer->length, LARGEST_FRAME);
}

static const struct buffer *find_overlap(const struct index *index, const struct buffer *buffer) {
    uint64_t start = buffer->place.address;
    uint64_t end = start + reach(buffer);
    uint64_t first = (start - smaller(start, index->longest)) / BYTES_PER_BUCKET;
    const struct buffer *other;
    for (uint64_t bucket = first; bucket * BYTES_PER_BUCKET < end; bucket++)
        LIST_FOREACH (other, &index->buckets[bucket % BUCKETS], link)
            if (other->place.address < end && start < other->place.address + reach(other))
                return other;
    return NULL;
}

static void check_not_shared(const struct buffer *buffer, enum purpose purpose) {
    const struct buffer *other = find_overlap(&held[!purpose], buffer);
    if (!other)
        return;
    const struct buffer *receive = purpose == TO_RECEIVE ? buffer : other;
    const struct buffer *send = purpose == TO_SEND ? buffer : other;
    violation(8,
              "RQ %#x has buffer %#" PRIx64 " posted while SQ %#x has not completed sending "
              "%u bytes at %#" PRIx64,
              receive->queue->number, receive->place.address, send->queue->number, send->length,
              send->place.address);
}

static void resolve(struct buffer *buffer, const uint8_t *segment, const struct object *pd) {
    const char *name = kind_names[buffer->queue->kind];
    uint32_t number = buffer->queue->number;
    uint32_t length = get_bytes(segment, 4);
    uint32_t lkey = get_bytes(segment + 4, 4);
    uint64_t address = get_bytes(segment + 8, 8);
    struct region *mr = object_find_number(MR, lkey, pd->context);
    REQUIRE(length > 0, 6, "%s %#x has a data segment of length 0", name, number);
    REQUIRE(mr && mr->pd == pd, 6, "%s %#x uses lkey %#x, which is not in its PD", name, number,
            lkey);
    uint64_t offset = address - mr->iova;
    REQUIRE(offset < mr->length && length <= mr->length - offset, 6,
            "%s %#x uses %u bytes at %#" PRIx64 ", outside the MR of %" PRIu64 " at %#" PRIx64,
            name, number, length, address, mr->length, mr->iova);
    buffer->place = place_plus(mr->start, offset);
    buffer->length = length;
    buffer->mr = mr;
}

void buffer_hold(struct buffer *buffer, enum purpose purpose, const uint8_t *segment,
                 const struct object *queue, const struct object *pd) {
    buffer->queue = queue;
    resolve(buffer, segment, pd);
    REQUIRE(purpose == TO_SEND || buffer->mr->writable, 6,
            "RQ %#x uses lkey %#x, which has no write access", queue->number, buffer->mr->mr.lkey);
    check_not_shared(buffer, purpose);
    struct index *index = &held[purpose];
    if (reach(buffer) > index->longest)
        index->longest = reach(buffer);
    size_t bucket = buffer->place.address / BYTES_PER_BUCKET % BUCKETS;
    LIST_INSERT_HEAD(&index->buckets[bucket], buffer, link);
    buffer->mr->object.users++;
}

void buffer_release(struct buffer *buffer) {
    if (!buffer->mr)
        return;
    LIST_REMOVE(buffer, link);
    buffer->mr->object.users--;
    buffer->mr = NULL;
}
