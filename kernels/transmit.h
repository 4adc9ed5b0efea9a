// Puts a judged batch on the send rings, in order, and returns buffers to the queues that own them.
#pragma once

#include "kernels/staging.h"
#include "kernels/worker_plan.h"

struct queue_bits {
    u32 words[MAX_WORKER_QUEUES / 32];
};

DEVICE bool queue_bit(const struct queue_bits *bits, u32 queue) {
    return bits->words[queue / 32] >> queue % 32 & 1;
}

DEVICE enum reason transmit_obstacle(const struct worker_plan *plan, const struct packet *packet) {
    struct egress egress = plan->egress[packet->egress];
    u32 link_bytes = packet->link.foreign ? packet->link.bytes : (u32)ETHERNET_BYTES;
    const struct queue *queue = &plan->queues[egress.queue];
    if (queue->least_frame && (packet->link.foreign || packet->length < queue->least_frame))
        return REASON_NOT_ETHERNET;
    if (packet->length > egress.mtu + link_bytes + packet->headers.tags * VLAN_TAG_BYTES ||
        (queue_must_copy(queue, packet) &&
         packet->length + GRANULE_BYTES > queue->reach.slot_bytes))
        return REASON_TOO_BIG;
    return REASON_NONE;
}

// Drops a forwarded packet that its port cannot carry, or else marks its queue as wanted.
DEVICE void transmit_admit(const struct worker_plan *plan, struct packet *packet,
                           struct queue_bits *wanted) {
    if (packet->outcome.verdict != VERDICT_FORWARD)
        return;
    enum reason obstacle = transmit_obstacle(plan, packet);
    if (obstacle)
        packet_drop(packet, obstacle);
    else
        lanes_set_bit(wanted->words, plan->egress[packet->egress].queue);
}

DEVICE bool transmit_takes(const struct worker_plan *plan, const struct packet *packet, u32 queue) {
    return packet->outcome.verdict == VERDICT_FORWARD &&
           plan->egress[packet->egress].queue == queue;
}

DEVICE void transmit_copies(const struct worker_plan *plan, u32 index, const struct batch *batch,
                            u32 count, u32 sent) {
    const struct queue *queue = &plan->queues[index];
    struct team team = team_of_width(TEAM_MAX_WIDTH);
    FOR_EACH_TEAM (team, i, count) {
        const struct packet *packet = &batch->packets[i];
        if (transmit_takes(plan, packet, index) && batch->sums[i] < sent &&
            queue_must_copy(queue, packet))
            staging_copy_out(packet, queue_bounce_slot(queue, batch->sums[i]), team);
    }
    lanes_sync();
}

DEVICE void transmit_packet(const struct queue *queue, u32 slot, u32 sent, struct packet *packet) {
    u64 buffer = packet->buffer;
    if (slot >= sent) {
        packet_drop(packet, REASON_TX_FULL);
        return;
    }
    packet->copied = queue_must_copy(queue, packet);
    if (packet->copied)
        buffer = queue_bounce_slot(queue, slot) + buffer % GRANULE_BYTES;
    else
        staging_write_back(packet);
    queue_send(queue, slot, sent, packet, buffer);
}

// A packet's slot is the number of earlier packets for the same queue, which keeps their order.
DEVICE void transmit_on(struct worker_plan *plan, u32 index, struct batch *batch, u32 count) {
    struct queue *queue = &plan->queues[index];
    FOR_EACH_LANE (i, count)
        batch->sums[i] = transmit_takes(plan, &batch->packets[i], index);
    u32 sent = min_u32(lanes_prefix_sum(batch->sums, count),
                       queue_send_room(queue, queue->moves.reclaimed));
    if (queue->reach.bounce)
        transmit_copies(plan, index, batch, count, sent);
    FOR_EACH_LANE (i, count)
        if (transmit_takes(plan, &batch->packets[i], index))
            transmit_packet(queue, batch->sums[i], sent, &batch->packets[i]);
    if (lane_leads())
        queue->moves.sent = sent;
}

DEVICE bool transmit_keeps_buffer(const struct packet *packet) {
    return packet->outcome.verdict == VERDICT_FORWARD && !packet->copied;
}

// The search starts at `*owner`, the last buffer's. A bounce slot has no owner, and neither has a
// buffer that a driver has taken over and blanked.
DEVICE void release_to_owner(struct worker_plan *plan, u64 buffer, u32 *owner) {
    for (u32 tries = 0; tries < plan->queue_count; tries++) {
        if (queue_owns(&plan->queues[*owner], buffer)) {
            queue_release(&plan->queues[*owner], buffer);
            return;
        }
        *owner = *owner + 1 < plan->queue_count ? *owner + 1 : 0;
    }
}

DEVICE void transmit_reclaim(struct worker_plan *plan, const struct queue *sender) {
    u32 owner = 0;
    FOR_EACH_LANE (i, sender->moves.reclaimed)
        release_to_owner(plan, queue_sent_buffer(sender, i), &owner);
}
