#include "daemon/engine/layout.h"

#include <string.h>

const char *const layout_names[] = {
    [LAYOUT_FUSED] = "fused", [LAYOUT_SPLIT] = "split", [LAYOUT_CPU_RECEIVE] = "cpu_receive", NULL};

u32 layout_parts(struct layout layout) {
    return layout.kind == LAYOUT_FUSED ? 1 : layout.processors + 2;
}

u32 layout_parts_on_device(struct layout layout) {
    return layout.kind == LAYOUT_CPU_RECEIVE ? layout.processors : layout_parts(layout);
}

u32 layout_buffers_held(struct layout layout) {
    if (layout.kind == LAYOUT_FUSED)
        return GPU_LANES;
    return SEMAPHORE_SLOTS * (2 * layout.processors * PARCEL_PACKETS + PARCEL_BUFFERS);
}

size_t layout_semaphore_bytes(struct layout layout, u32 workers) {
    size_t each = layout.kind == LAYOUT_FUSED ? 0 : 2 * layout.processors + 1;
    return workers * each * SEMAPHORE_SLOTS * CHANNEL_SLOT_BYTES;
}

static void join(struct worker_plan *producer, struct worker_plan *consumer, u8 **semaphores) {
    struct channel end = {{*semaphores, .slot_bytes = CHANNEL_SLOT_BYTES}};
    producer->outputs[producer->output_count++] = end;
    consumer->inputs[consumer->input_count++] = end;
    *semaphores += (size_t)SEMAPHORE_SLOTS * CHANNEL_SLOT_BYTES;
}

// The receiver and the sender each get all the queues, and use their own half of each.
static void make_part(struct worker_plan *part, const struct wiring *wiring, u32 worker,
                      enum role role) {
    *part = wiring->plans[worker];
    part->worker = worker;
    part->role = role;
    part->described_queues = part->queue_count;
    part->taps.plan.place = worker;
    if (role == ROLE_RECEIVER || role == ROLE_SENDER)
        part->taps.plan.order = NULL;
    if (role == ROLE_PROCESSOR)
        part->queue_count = 0;
    else if (role != ROLE_FUSED)
        memset(&part->events, 0, sizeof part->events);
}

void layout_make_plans(struct layout layout, const struct wiring *wiring, u8 *semaphores,
                       struct worker_plan *plans) {
    u32 workers = wiring->worker_count;
    for (u32 worker = 0; worker < workers; worker++) {
        if (layout.kind == LAYOUT_FUSED) {
            make_part(&plans[worker], wiring, worker, ROLE_FUSED);
            continue;
        }
        struct worker_plan *receiver = &plans[layout.processors * workers + worker];
        struct worker_plan *sender = receiver + workers;
        make_part(receiver, wiring, worker, ROLE_RECEIVER);
        make_part(sender, wiring, worker, ROLE_SENDER);
        for (u32 i = 0; i < layout.processors; i++) {
            struct worker_plan *processor = &plans[i * workers + worker];
            make_part(processor, wiring, worker, ROLE_PROCESSOR);
            processor->taps.plan.place = i * workers + worker;
            join(receiver, processor, &semaphores);
            join(processor, sender, &semaphores);
        }
        join(sender, receiver, &semaphores);
    }
}
