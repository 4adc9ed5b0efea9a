#include "daemon/observe/reader.h"

#include <stdlib.h>

#include "daemon/ports/plain/host_end.h"

struct placed_record {
    u32 order, at;
};

struct trace_command *tap_rings_map(struct queue_map *queue_map, struct taps_config *config,
                                    u32 places, struct error *error) {
    config->place_bytes = taps_ring_offset(config, TAP_KIND_COUNT);
    struct trace_command *command =
        queue_map_map(queue_map, sizeof *command + (size_t)places * config->place_bytes, error);
    if (!command)
        return NULL;
    config->command = command;
    config->places = (u8 *)(command + 1);
    queue_map->tap_bytes = places * tap_space_bytes(config);
    for (u32 i = 0; i < queue_map->worker_count; i++)
        queue_map->configs[i].taps = *config;
    return command;
}

struct tap_reader tap_reader_open(const struct taps_config *config, u32 places,
                                  enum tap_kind kind) {
    struct tap_reader reader = {allocate(places, sizeof *reader.rings),
                                allocate(places, sizeof *reader.ends),
                                config->ring_vectors[kind] ? places : 0};
    for (u32 i = 0; i < reader.count; i++)
        tap_ring_locate(&reader.rings[i], taps_area(config, i) + taps_ring_offset(config, kind),
                        config->ring_vectors[kind]);
    return reader;
}

void tap_reader_close(struct tap_reader *reader) {
    free(reader->rings);
    free(reader->ends);
    vector_free(&reader->order);
    vector_free(&reader->unwrapped);
    *reader = (struct tap_reader){0};
}

// In one piece, until the next call.
static const void *vectors_at(struct tap_reader *reader, const struct ring *ring, u32 at,
                              u32 count) {
    const struct vec16 *start = RING_SLOT(ring, struct vec16, at);
    size_t before_end = (const struct vec16 *)ring->slots + ring->mask + 1 - start;
    if (count <= before_end)
        return start;
    reader->unwrapped.length = 0;
    vector_append(&reader->unwrapped, start, before_end * VEC16_BYTES);
    vector_append(&reader->unwrapped, ring->slots, (count - before_end) * VEC16_BYTES);
    return reader->unwrapped.data;
}

static struct tap_head head_at(struct tap_reader *reader, const struct ring *ring, u32 at) {
    return *(const struct tap_head *)vectors_at(reader, ring, at, TAP_HEAD_VECTORS);
}

static struct tap_record record_of(const struct tap_head *head) {
    const struct vec16 *frame = (const struct vec16 *)(head + 1);
    const struct vec16 *event = frame + tap_frame_vectors(head);
    const struct vec16 *end = (const struct vec16 *)head + head->vectors;
    struct tap_record record = {head,
                                {(const u8 *)frame + head->skew,
                                 head->frame_bytes,
                                 {head->time_ns, head->wire_length, head->link}}};
    if (event < end)
        record.noted = (struct noted_event){
            (const struct event *)event, (const u8 *)(event + TAP_EVENT_VECTORS), (const u8 *)end};
    return record;
}

static int compare_places(const void *left, const void *right) {
    const struct placed_record *a = left;
    const struct placed_record *b = right;
    return (int)(a->order != b->order ? a->order - b->order : a->at - b->at);
}

static u32 take_batch(struct tap_reader *reader, u32 index, tap_taker *take, void *context) {
    struct ring *ring = &reader->rings[index];
    u32 used = 0;
    reader->order.length = 0;
    while (ring->next + used != reader->ends[index]) {
        struct tap_head head = head_at(reader, ring, used);
        if (used && head.batch != ring->next)
            break;
        vector_append(&reader->order, &(struct placed_record){head.order, used},
                      sizeof(struct placed_record));
        used += head.vectors;
    }
    struct placed_record *placed = reader->order.data;
    u32 count = VECTOR_COUNT(&reader->order, struct placed_record);
    qsort(placed, count, sizeof *placed, compare_places);
    for (u32 i = 0; i < count; i++) {
        u32 vectors = head_at(reader, ring, placed[i].at).vectors;
        struct tap_record record = record_of(vectors_at(reader, ring, placed[i].at, vectors));
        take(context, &record);
    }
    host_consume(ring, used);
    return count;
}

// Returns -1 if all are empty.
static int oldest_ring(struct tap_reader *reader) {
    int oldest = -1;
    u64 oldest_ns = 0;
    for (u32 i = 0; i < reader->count; i++) {
        if (reader->rings[i].next == reader->ends[i])
            continue;
        u64 time_ns = head_at(reader, &reader->rings[i], 0).time_ns;
        if (oldest < 0 || time_ns < oldest_ns) {
            oldest = (int)i;
            oldest_ns = time_ns;
        }
    }
    return oldest;
}

u32 tap_read(struct tap_reader *reader, u32 enough, tap_taker *take, void *context) {
    u32 taken = 0;
    for (u32 i = 0; i < reader->count; i++)
        reader->ends[i] = sys_acquire(reader->rings[i].producer);
    for (int index; taken < enough && (index = oldest_ring(reader)) >= 0;)
        taken += take_batch(reader, (u32)index, take, context);
    return taken;
}

u64 tap_reader_lost(const struct tap_reader *reader) {
    u64 lost = 0;
    for (u32 i = 0; i < reader->count; i++)
        lost += sys_load_u64(&tap_indices_of(&reader->rings[i])->lost);
    return lost;
}
