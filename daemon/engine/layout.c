#include "daemon/engine/layout.h"

#include "kernels/worker/channel.h"

u32 layout_parts(struct layout layout) {
    return layout.kind == LAYOUT_FUSED ? 1 : layout.processors + 2;
}

u32 layout_parts_on_device(struct layout layout) {
    return layout.kind == LAYOUT_CPU_RECEIVE ? layout.processors : layout_parts(layout);
}

u32 layout_buffers_held(struct layout layout) {
    if (layout.kind == LAYOUT_FUSED)
        return WORKER_THREADS;
    return SEMAPHORE_SLOTS * (2 * layout.processors * BURST_PACKETS + BURST_BUFFERS);
}

size_t layout_semaphore_bytes(struct layout layout, u32 workers) {
    size_t each = layout.kind == LAYOUT_FUSED ? 0 : 2 * layout.processors + 1;
    return workers * each * SEMAPHORE_SLOTS * CHANNEL_SLOT_BYTES;
}

static void join(struct worker_config *producer, struct worker_config *consumer, u8 **semaphores) {
    struct semaphore end = {.slots = *semaphores, .slot_bytes = CHANNEL_SLOT_BYTES};
    producer->outputs[producer->output_count++] = end;
    consumer->inputs[consumer->input_count++] = end;
    *semaphores += (size_t)SEMAPHORE_SLOTS * CHANNEL_SLOT_BYTES;
}

// The receiver and the sender both get all queues; one uses the receive rings, the other the send.
static void make_part(struct worker_config *part, const struct queue_map *queue_map, u32 worker,
                      enum role role) {
    *part = queue_map->configs[worker];
    part->worker = worker;
    part->role = role;
    part->described_queues = part->queue_count;
    part->taps.area_index = worker;
    if (role == ROLE_RECEIVER || role == ROLE_SENDER)
        part->taps.command = NULL;
    if (role == ROLE_PROCESSOR)
        part->queue_count = 0;
}

void layout_make_configs(struct layout layout, const struct queue_map *queue_map, u8 *semaphores,
                         struct worker_config *configs) {
    u32 workers = queue_map->worker_count;
    for (u32 worker = 0; worker < workers; worker++) {
        if (layout.kind == LAYOUT_FUSED) {
            make_part(&configs[worker], queue_map, worker, ROLE_FUSED);
            continue;
        }
        struct worker_config *receiver = &configs[layout.processors * workers + worker];
        struct worker_config *sender = receiver + workers;
        make_part(receiver, queue_map, worker, ROLE_RECEIVER);
        make_part(sender, queue_map, worker, ROLE_SENDER);
        for (u32 i = 0; i < layout.processors; i++) {
            struct worker_config *processor = &configs[i * workers + worker];
            make_part(processor, queue_map, worker, ROLE_PROCESSOR);
            processor->taps.area_index = i * workers + worker;
            join(receiver, processor, &semaphores);
            join(processor, sender, &semaphores);
        }
        join(sender, receiver, &semaphores);
    }
}
