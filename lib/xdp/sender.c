#include "lib/xdp/sender.h"

#include <errno.h>
#include <linux/sock_diag.h>
#include <sys/socket.h>

// A descriptor cannot be taken back, but Linux skips one whose address is outside the UMEM. Some
// versions then put that address on the completion ring, and others put nothing there.
#define CANCELLED_ADDRESS (1ULL << 47)

static void hand_back(struct xdp_sender *sender, u64 buffer) {
    *GW_RING_SLOT(&sender->done, u64, 0) = buffer;
    sender->done.next++;
}

static void pass_completions_on(struct xdp_sender *sender) {
    u32 first;
    u32 count = xsk_ring_cons__peek(sender->completion, GW_XDP_TX_SLOTS, &first);
    for (u32 i = 0; i < count; i++) {
        u64 buffer = *xsk_ring_cons__comp_addr(sender->completion, first + i);
        if (buffer != CANCELLED_ADDRESS)
            hand_back(sender, buffer);
    }
    if (count)
        xsk_ring_cons__release(sender->completion, count);
}

// The worker counts each returned buffer as a free TX slot, so a cancelled buffer is returned only
// once Linux has skipped its descriptor.
static void return_cancelled(struct xdp_sender *sender) {
    if (!sender->cancelled_count ||
        (int)(sys_acquire(sender->tx->consumer) - sender->cancelled_end) < 0)
        return;
    for (u32 i = 0; i < sender->cancelled_count; i++)
        hand_back(sender, sender->cancelled[i]);
    sender->cancelled_count = 0;
}

static bool device_holds_frames(const struct xdp_sender *sender) {
    u32 memory[SK_MEMINFO_VARS];
    socklen_t length = sizeof memory;
    return getsockopt(sender->fd, SOL_SOCKET, SO_MEMINFO, memory, &length) != 0 ||
           memory[SK_MEMINFO_WMEM_ALLOC];
}

// Linux may publish its TX consumer index late. But once the device holds no frame, every
// descriptor that Linux has read has completed, which shows where the unread ones start. Linux
// reads on only in send_waiting, and the worker is done with these descriptors, so this thread may
// change them.
static void cancel_waiting(struct xdp_sender *sender) {
    if (device_holds_frames(sender))
        return;
    pass_completions_on(sender);
    u32 first = sender->done.next + sender->cancelled_count;
    u32 end = sys_acquire(sender->tx->producer);
    u32 frames = 0;
    for (u32 i = first; i != end; i++) {
        struct xdp_desc *descriptor = xsk_ring_prod__tx_desc(sender->tx, i);
        sender->cancelled[sender->cancelled_count++] = descriptor->addr;
        frames += !(descriptor->options & XDP_PKT_CONTD);
        descriptor->addr = CANCELLED_ADDRESS;
        descriptor->options = 0;
        sender->cancelled_end = end;
    }
    send_timer_count_lost(&sender->timer, frames);
    sender->discarding = false;
}

static u32 unsent(const struct xdp_sender *sender) {
    return sys_acquire(sender->tx->producer) - sys_acquire(sender->tx->consumer);
}

// A frame that a GPU has read is in no cache of this core, and Linux would wait for each in turn.
static void prefetch_next_frames(const struct xdp_sender *sender) {
    u32 first = sys_acquire(sender->tx->consumer);
    u32 count = min_u32(unsent(sender), XDP_DESCRIPTORS_A_CALL);
    for (u32 i = 0; i < count; i++)
        __builtin_prefetch(sender->umem + xsk_ring_prod__tx_desc(sender->tx, first + i)->addr);
}

// A call stops at a frame that the device refuses. Returns false if the interface is down or gone.
static bool send_waiting(struct xdp_sender *sender) {
    enum { MAX_CALLS = 16 };
    for (u32 calls = 0; calls < MAX_CALLS && unsent(sender); calls++) {
        prefetch_next_frames(sender);
        if (sendto(sender->fd, NULL, 0, MSG_DONTWAIT, NULL, 0) == 0)
            continue;
        if (errno == ENETDOWN || errno == ENXIO)
            return false;
        if (errno == EBUSY)
            sender->failures++;
    }
    return true;
}

static bool has_uncancelled_frames(const struct xdp_sender *sender) {
    return sys_acquire(sender->tx->producer) != sender->done.next + sender->cancelled_count;
}

// Returns whether the device is worth asking again at once.
static bool offer_frames(struct xdp_sender *sender) {
    u32 consumed = sys_acquire(sender->tx->consumer);
    bool up = send_waiting(sender);
    pass_completions_on(sender);
    bool moved = sys_acquire(sender->tx->consumer) != consumed ||
                 sender->done.next != sender->done.published;
    if (moved || !up)
        send_timer_reset(&sender->timer);
    bool usable = up && (moved || !send_timer_note_refusal(&sender->timer));
    sender->discarding = !usable && has_uncancelled_frames(sender);
    return usable;
}

bool xdp_sender_serve(struct xdp_sender *sender) {
    bool busy = !sender->discarding && unsent(sender) && offer_frames(sender);
    if (sender->discarding)
        cancel_waiting(sender);
    pass_completions_on(sender);
    return_cancelled(sender);
    if (sender->done.next == sender->done.published)
        return busy;
    sys_release_fence();
    gw_ring_publish(&sender->done, sender->done.producer);
    return true;
}

bool xdp_sender_wake(struct xdp_sender *sender, struct xdp_socket *socket, bool link_up) {
    u32 completed = sys_acquire(sender->completion->producer);
    bool sending = xdp_socket_wake(socket) && link_up;
    bool moved = completed != sender->completed;
    sender->completed = completed;
    if (sending && !moved)
        return !send_timer_note_refusal(&sender->timer);
    send_timer_reset(&sender->timer);
    return sending;
}
