// Puts a judged batch on the send rings, in order, and returns buffers to the queues that own them.
#pragma once

#include "kernels/abi/worker_config.h"
#include "kernels/net/reset.h"
#include "kernels/tx/generated.h"
#include "kernels/tx/staging.h"

struct queue_bits {
    u32 words[MAX_WORKER_QUEUES / 32];
};

DEVICE bool queue_bit(const struct queue_bits *bits, u32 queue) {
    return bits->words[queue / 32] >> queue % 32 & 1;
}

// Takes over what the supervisor has changed. One thread calls it, during a step's polls.
DEVICE_CALL void transmit_follow_ports(struct worker_config *config) {
    const struct port_states *states = config->port_states;
    u32 serial = sys_acquire(&states->serial);
    if (serial == config->port_states_serial)
        return;
    config->port_states_serial = serial;
    for (struct queue *queue = config->queues; queue < config->queues + config->described_queues;
         queue++) {
        const struct port_state *state = &states->ports[queue->port];
        config->egress[queue->port].mtu = sys_load(&state->mtu);
        queue->link_down = sys_load(&state->link_down);
        queue->holds_back = sys_load(&state->holds_back);
    }
}

DEVICE enum reason transmit_obstacle(const struct worker_config *config,
                                     const struct packet *packet) {
    struct egress egress = config->egress[packet->egress];
    const struct queue *queue = &config->queues[egress.queue];
    if (queue->link_down)
        return REASON_LINK_DOWN;
    if (queue->least_frame && (packet->link.foreign || packet->length < queue->least_frame))
        return REASON_NOT_ETHERNET;
    if (packet->length > egress.mtu + bytes_beyond_mtu(packet) ||
        (queue_cannot_reach(queue, packet) && packet->length + VEC16_BYTES > queue->dma.slot_bytes))
        return REASON_TOO_BIG;
    return REASON_NONE;
}

DEVICE u32 transmit_reset_queue(const struct worker_config *config, const struct packet *packet,
                                u32 target) {
    return config->egress[target == RESET_SENDER ? packet->port : packet->egress].queue;
}

// Those of the packet's resets that go on this queue.
DEVICE u32 transmit_resets_on(const struct worker_config *config, const struct packet *packet,
                              u32 queue) {
    u32 targets = 0;
    for (u32 target = RESET_SENDER; packet->resets && target <= RESET_RECEIVER; target *= 2)
        if (packet->resets & target && transmit_reset_queue(config, packet, target) == queue)
            targets |= target;
    return targets;
}

DEVICE void transmit_admit_resets(const struct worker_config *config, struct packet *packet,
                                  struct queue_bits *wanted) {
    for (u32 target = RESET_SENDER; target <= RESET_RECEIVER; target *= 2) {
        if (!(packet->resets & target))
            continue;
        u32 index = transmit_reset_queue(config, packet, target);
        const struct queue *queue = &config->queues[index];
        if (queue->dma.bounce && !queue->link_down && !(queue->least_frame && packet->link.foreign))
            block_set_bit(wanted->words, index);
        else
            packet->resets &= ~target;
    }
}

DEVICE_CALL void transmit_admit_reply(const struct worker_config *config, struct packet *packet,
                                      struct queue_bits *wanted) {
    u32 index = config->egress[packet->egress].queue;
    if (config->queues[index].link_down)
        packet_drop(packet, REASON_LINK_DOWN);
    else if (reply_fits(config, packet))
        block_set_bit(wanted->words, index);
    else
        packet_drop(packet, REASON_TOO_BIG);
}

// Drops a forwarded packet that its port cannot carry, or else marks its queue as wanted.
DEVICE void transmit_admit(const struct worker_config *config, struct packet *packet,
                           struct queue_bits *wanted) {
    if (packet->resets)
        transmit_admit_resets(config, packet, wanted);
    if (packet->outcome.verdict == VERDICT_RESPOND)
        transmit_admit_reply(config, packet, wanted);
    if (packet->outcome.verdict != VERDICT_FORWARD)
        return;
    enum reason obstacle = transmit_obstacle(config, packet);
    if (obstacle)
        packet_drop(packet, obstacle);
    else
        block_set_bit(wanted->words, config->egress[packet->egress].queue);
}

DEVICE bool transmit_takes(const struct worker_config *config, const struct packet *packet,
                           u32 queue) {
    return packet->outcome.verdict == VERDICT_FORWARD && !packet->held &&
           config->egress[packet->egress].queue == queue;
}

DEVICE void transmit_copies(const struct worker_config *config, u32 index,
                            const struct batch *batch, u32 count, u32 sent) {
    const struct queue *queue = &config->queues[index];
    struct tile tile = tile_of_width(TILE_MAX_WIDTH);
    FOR_EACH_TILE(tile, i, count) {
        const struct packet *packet = &batch->packets[i];
        if (transmit_takes(config, packet, index) && batch->sums[i] < sent &&
            queue_must_copy(queue, packet))
            staging_copy_out(packet, queue_bounce_slot(queue, batch->sums[i]), tile);
    }
    block_sync();
}

DEVICE void transmit_packet(const struct queue *queue, u32 slot, u32 sent, struct packet *packet) {
    u64 buffer = packet->buffer;
    if (slot >= sent) {
        packet_drop(packet, REASON_TX_FULL);
        return;
    }
    packet->copied = queue_must_copy(queue, packet);
    if (packet->copied)
        buffer = queue_bounce_slot(queue, slot) + buffer % VEC16_BYTES;
    else
        staging_write_back(packet);
    queue_send(queue, slot, sent, packet, buffer);
}

DEVICE_CALL void transmit_resets(const struct worker_config *config, u32 index, u32 slot, u32 sent,
                                 struct packet *packet) {
    const struct queue *queue = &config->queues[index];
    for (u32 targets = transmit_resets_on(config, packet, index); targets;
         targets &= targets - 1, slot++) {
        u32 target = 1U << lowest_bit(targets);
        if (slot >= sent) {
            packet->resets &= ~target;
            continue;
        }
        struct vec16 frame[OWN_FRAME_BYTES / VEC16_BYTES];
        struct packet reset;
        u64 buffer = queue_bounce_slot(queue, slot);
        bytes_clear(frame, sizeof frame);
        reset_build(config->program, packet, target, &reset, (u8 *)frame);
        for (u32 g = 0; g * VEC16_BYTES < reset.length; g++)
            sys_store_vec16((struct vec16 *)buffer + g, frame[g]);
        queue_send(queue, slot, sent, &reset, buffer);
    }
}

DEVICE u32 transmit_frames_on(const struct worker_config *config, const struct packet *packet,
                              u32 queue) {
    u32 targets = transmit_resets_on(config, packet, queue);
    return transmit_takes(config, packet, queue) + reply_goes_on(config, packet, queue) +
           targets % 2 + targets / 2;
}

// A frame's slot is the number of earlier frames for the same queue, which keeps their order.
DEVICE void transmit_on(struct worker_config *config, u32 index, struct batch *batch, u32 count) {
    struct queue *queue = &config->queues[index];
    FOR_EACH_THREAD(i, count)
    batch->sums[i] = transmit_frames_on(config, &batch->packets[i], index);
    u32 sent = min_u32(block_prefix_sum(batch->sums, count),
                       queue_send_room(queue, queue->moves.reclaimed));
    if (queue->dma.copies || queue->stalled)
        transmit_copies(config, index, batch, count, sent);
    if (config->program->responds) {
        reply_store_bodies(config, index, batch, count, sent);
        block_sync();
    }
    FOR_EACH_THREAD(i, count) {
        struct packet *packet = &batch->packets[i];
        if (transmit_takes(config, packet, index))
            transmit_packet(queue, batch->sums[i], sent, packet);
        else if (reply_goes_on(config, packet, index))
            reply_send(config, index, batch->sums[i], sent, packet);
        else if (packet->resets)
            transmit_resets(config, index, batch->sums[i], sent, packet);
    }
    if (thread_is_leader())
        queue->moves.sent = sent;
}

DEVICE bool transmit_keeps_buffer(const struct packet *packet) {
    return packet->outcome.verdict == VERDICT_FORWARD && !packet->copied;
}

// The search starts at `*owner`, the last buffer's. A bounce slot has no owner, and neither has a
// buffer that a driver has taken over and blanked.
DEVICE void release_to_owner(struct worker_config *config, u64 buffer, u32 *owner) {
    for (u32 tries = 0; tries < config->queue_count; tries++) {
        if (queue_owns(&config->queues[*owner], buffer)) {
            queue_release(&config->queues[*owner], buffer);
            return;
        }
        *owner = *owner + 1 < config->queue_count ? *owner + 1 : 0;
    }
}

DEVICE void transmit_reclaim(struct worker_config *config, const struct queue *sender) {
    u32 owner = 0;
    FOR_EACH_THREAD(i, sender->moves.reclaimed)
    release_to_owner(config, queue_sent_buffer(sender, i), &owner);
}
