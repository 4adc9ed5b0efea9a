#include "daemon/engine/layout.h"

#include "kernels/processor/state.h"
#include "kernels/worker/returns.h"

enum { LEAST_USUAL_SLOTS = 1024, TURN_CHECK_NS = 200000 };

static bool has_sender(struct layout layout) {
    return layout.kind != LAYOUT_FUSED || layout.ends_apart;
}

u32 layout_parts(struct layout layout) {
    return layout.processors + 1 + has_sender(layout);
}

u32 layout_parts_on_device(struct layout layout) {
    return layout.kind == LAYOUT_CPU_RECEIVE ? layout.processors : layout_parts(layout);
}

// A slot of `returns` holds no more buffers than the reorder buffer has slots.
u32 layout_buffers_held(struct layout layout, u32 ring_slots) {
    u32 slots = max_u32(2 * ring_slots, LEAST_USUAL_SLOTS);
    return slots * (has_sender(layout) ? 1 + GW_RAW_SEMAPHORE_SLOTS : 1);
}

static void *carve(struct region *region, size_t bytes) {
    void *start = (void *)((u64)region->start + region->bytes);
    region->bytes += round_up(bytes, 256);
    return start;
}

// A frame keeps its offset within a vec16. An odd number of cache lines spreads the slots over a
// cache's sets.
static u32 slot_frame_bytes(const struct worker_config *config) {
    u32 longest = 0;
    for (u32 i = 0; i < config->queue_count; i++) {
        u32 own = config->queues[i].longest_frame;
        longest = max_u32(longest, own ? own : MAX_FRAME_BYTES);
    }
    return round_up(longest + 2 * VEC16_BYTES, 128) | 128;
}

// Twice as many as the largest receive ring has, unless the processors could not keep so many
// packets busy, or the frames would take too much memory.
static u32 slot_count(const struct worker_config *config, u32 processors, u32 frame_bytes) {
    enum { SLOTS_FOR_A_PROCESSOR = 2048, MOST_FRAME_BYTES = 72 << 20 };
    u32 slots = LEAST_USUAL_SLOTS;
    for (u32 i = 0; i < config->queue_count; i++)
        slots = max_u32(slots, 2 * gw_raw_capacity(&config->queues[i]));
    while (slots > LEAST_REORDER_SLOTS &&
           (slots > min_u32(processors * SLOTS_FOR_A_PROCESSOR, MOST_REORDER_SLOTS) ||
            (u64)slots * frame_bytes > MOST_FRAME_BYTES))
        slots /= 2;
    return slots;
}

// The most that leave each warp room for a few frames.
static u32 suffix_words(u32 area_bytes) {
    u32 words = 64 * 1024 / sizeof(u32);
    while (words * sizeof(u32) > area_bytes * 2 / 5)
        words /= 2;
    return words;
}

// See kernels/worker/turns.h. Beside a search the owners are few and their batches long, and the
// pause in which the turns end would cost a full worker packets.
static bool owners_take_turns(struct layout layout) {
    return layout.owners > 1 && layout.owners < layout.processors && !layout.searches;
}

// `ends` is the memory that the receiver and the sender can reach.
static struct reorder make_reorder(const struct worker_config *config, struct layout layout,
                                   struct region *device, struct region *ends) {
    u32 processors = layout.processors;
    struct reorder reorder = {.processors = processors,
                              .readers = layout.readers,
                              .owners = layout.owners,
                              .frame_bytes = slot_frame_bytes(config),
                              .turn_check_ns = TURN_CHECK_NS,
                              .host_ends = ends != device};
    size_t slots = processors ? slot_count(config, processors, reorder.frame_bytes) : 1;
    reorder.scratch = carve(device, slots * reorder.frame_bytes);
    if (!processors)
        return reorder;
    reorder.mask = slots - 1;
    reorder.indices = carve(ends, sizeof *reorder.indices);
    reorder.bursts = carve(ends, slots * sizeof *reorder.bursts);
    reorder.arrivals = carve(ends, slots * sizeof(struct arrival));
    reorder.metadata = carve(ends, slots * sizeof *reorder.metadata);
    reorder.results = carve(ends, slots * sizeof *reorder.results);
    reorder.finished = carve(ends, slots * sizeof *reorder.finished);
    reorder.bursts_claimed = carve(device, sizeof *reorder.bursts_claimed);
    reorder.routes = carve(device, slots * sizeof *reorder.routes);
    reorder.packets = carve(device, slots * sizeof *reorder.packets);
    reorder.tasks = carve(device, slots * sizeof *reorder.tasks);
    reorder.sequencer_slots = carve(device, slots * SEQUENCER_SLOT_BYTES);
    if (layout.shared_bytes) {
        reorder.frames = carve(device, slots * reorder.frame_bytes);
        if (ends == device && owners_take_turns(layout))
            reorder.leases = carve(device, lease_words(slots) * sizeof *reorder.leases);
        reorder.shared_bytes = layout.shared_bytes;
        u32 area = layout.shared_bytes - PROCESSOR_BYTES;
        reorder.suffix_words = layout.searches ? suffix_words(area) : 0;
        reorder.warp_bytes =
            (area - reorder.suffix_words * sizeof(u32)) / (MOST_WARPS - 1) / 32 * 32;
    }
    return reorder;
}

// Returns what all parts of the worker have in common.
static struct worker_config make_worker(struct layout layout, const struct queue_map *queue_map,
                                        u32 worker, struct layout_memory *memory) {
    struct worker_config config = queue_map->configs[worker];
    bool host_ends = layout.shared_bytes && layout.kind == LAYOUT_CPU_RECEIVE;
    struct region *ends = host_ends ? &memory->host : &memory->device;
    config.worker = config.taps.area_index = worker;
    config.reorder = make_reorder(&config, layout, &memory->device, ends);
    bool notes_sent = layout.shared_bytes && !host_ends && !queue_map->rewrites_sent;
    for (struct gw_raw_queue *queue = config.queues; queue < config.queues + config.queue_count;
         queue++)
        if (notes_sent && queue->format == GW_FORMAT_PLAIN)
            queue->plain.sent_buffers = carve(ends, (queue->rings.tx.mask + 1UL) * sizeof(u64));
    if (has_sender(layout))
        config.returns = (struct gw_raw_semaphore){
            .slots = carve(ends, (size_t)GW_RAW_SEMAPHORE_SLOTS * RETURNS_SLOT_BYTES),
            .slot_bytes = RETURNS_SLOT_BYTES};
    if (config.taps.command) {
        config.taps.selector = carve(ends, TRACE_SELECTOR_BYTES);
        config.taps.notes.bytes = carve(ends, (size_t)NOTE_ARENAS * config.taps.notes.room);
        config.taps.notes.used = carve(&memory->device, NOTE_ARENAS * sizeof(u64));
    }
    return config;
}

static enum role role_of_part(struct layout layout, u32 part) {
    if (part < layout.processors)
        return ROLE_PROCESSOR;
    if (!has_sender(layout))
        return ROLE_FUSED;
    return part == layout.processors ? ROLE_RECEIVER : ROLE_SENDER;
}

// The receiver and the sender both get all queues; one uses the receive rings, the other the send.
void layout_make_configs(struct layout layout, const struct queue_map *queue_map,
                         struct layout_memory *memory, struct worker_config *configs) {
    u32 workers = queue_map->worker_count;
    memory->device.bytes = memory->host.bytes = 0;
    for (u32 worker = 0; worker < workers; worker++) {
        struct worker_config common = make_worker(layout, queue_map, worker, memory);
        for (u32 part = 0; part < layout_parts(layout); part++) {
            struct worker_config *config = &configs[part * workers + worker];
            *config = common;
            config->role = role_of_part(layout, part);
            config->processor = part;
            if (config->role == ROLE_RECEIVER)
                config->taps.command = NULL;
        }
    }
}
