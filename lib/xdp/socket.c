#include "lib/xdp/socket.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "lib/xdp_legacy.h"

_Static_assert(sizeof(struct xdp_desc) == sizeof(struct vec16) &&
                   offsetof(struct xdp_desc, addr) == offsetof(struct vec16, low) &&
                   offsetof(struct xdp_desc, len) == offsetof(struct vec16, high),
               "include/gpuwire/device/xdp.h reads a descriptor as one vec16");

// Linux publishes its position in the fill ring late, so that ring has slots to spare.
u32 xdp_fill_slots(u32 buffer_count) {
    return power_of_two_from(2UL * buffer_count);
}

int xdp_socket_open(struct xdp_socket *socket, const struct xdp_socket_config *config) {
    struct xsk_umem_config umem = {.fill_size = xdp_fill_slots(config->buffer_count),
                                   .comp_size = GW_XDP_TX_SLOTS,
                                   .frame_size = config->chunk_bytes};
    struct xsk_socket_config rings = {
        .rx_size = GW_XDP_RX_SLOTS,
        .tx_size = GW_XDP_TX_SLOTS,
        .libxdp_flags = XSK_LIBXDP_FLAGS__INHIBIT_PROG_LOAD,
        .bind_flags = XDP_USE_NEED_WAKEUP | (config->zero_copy ? XDP_ZEROCOPY : XDP_COPY) |
                      (config->multi_buffer ? XDP_USE_SG : 0),
    };
    *socket = (struct xdp_socket){.config = *config};
    int status = xsk_umem__create(&socket->umem, config->umem.start, config->umem.bytes,
                                  &socket->fill, &socket->completion, &umem);
    if (status == 0)
        status = xsk_socket__create(&socket->handle, config->interface, config->queue, socket->umem,
                                    &socket->rx, &socket->tx, &rings);
    if (status != 0) {
        xdp_socket_close(socket);
        return -status;
    }
    socket->fd = xsk_socket__fd(socket->handle);
    socket->is_open = true;
    return 0;
}

static bool map_ring(struct region *mapping, int fd, off_t ring, size_t bytes) {
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, ring);
    if (start != MAP_FAILED)
        *mapping = (struct region){start, bytes};
    return mapping->start;
}

// The fields of either kind of libxdp's rings.
#define RING_IN(mapping, offsets, slots)                              \
    {.mask = (slots) - 1,                                             \
     .size = (slots),                                                 \
     .producer = (u32 *)((u8 *)(mapping).start + (offsets).producer), \
     .consumer = (u32 *)((u8 *)(mapping).start + (offsets).consumer), \
     .ring = (u8 *)(mapping).start + (offsets).desc,                  \
     .flags = (u32 *)((u8 *)(mapping).start + (offsets).flags)}

// libxdp maps only the rings of a socket that it binds itself.
static bool map_rings(struct xdp_socket *socket) {
    struct region *mappings = socket->mappings;
    struct xdp_mmap_offsets at;
    int fd = socket->fd;
    u32 fill_slots = xdp_fill_slots(socket->config.buffer_count);
    if (getsockopt(fd, SOL_XDP, XDP_MMAP_OFFSETS, &at, &(socklen_t){sizeof at}) != 0 ||
        !map_ring(&mappings[0], fd, XDP_PGOFF_RX_RING,
                  at.rx.desc + GW_XDP_RX_SLOTS * sizeof(struct xdp_desc)) ||
        !map_ring(&mappings[1], fd, XDP_PGOFF_TX_RING,
                  at.tx.desc + GW_XDP_TX_SLOTS * sizeof(struct xdp_desc)) ||
        !map_ring(&mappings[2], fd, XDP_UMEM_PGOFF_FILL_RING,
                  at.fr.desc + fill_slots * sizeof(u64)) ||
        !map_ring(&mappings[3], fd, XDP_UMEM_PGOFF_COMPLETION_RING,
                  at.cr.desc + GW_XDP_TX_SLOTS * sizeof(u64)))
        return false;
    socket->rx = (struct xsk_ring_cons)RING_IN(mappings[0], at.rx, GW_XDP_RX_SLOTS);
    socket->tx = (struct xsk_ring_prod)RING_IN(mappings[1], at.tx, GW_XDP_TX_SLOTS);
    socket->fill = (struct xsk_ring_prod)RING_IN(mappings[2], at.fr, fill_slots);
    socket->completion = (struct xsk_ring_cons)RING_IN(mappings[3], at.cr, GW_XDP_TX_SLOTS);
    return true;
}

int xdp_socket_adopt(struct xdp_socket *socket, const struct xdp_socket_config *config, int fd) {
    struct xdp_options options;
    *socket = (struct xdp_socket){.config = *config, .is_open = true, .fd = fd};
    if (getsockopt(fd, SOL_XDP, XDP_OPTIONS, &options, &(socklen_t){sizeof options}) != 0 ||
        !map_rings(socket)) {
        int cause = errno;
        xdp_socket_close(socket);
        return cause;
    }
    socket->config.zero_copy = options.flags & XDP_OPTIONS_ZEROCOPY;
    return 0;
}

void xdp_socket_close(struct xdp_socket *socket) {
    for (u32 i = 0; i < XDP_RINGS; i++)
        region_unmap(&socket->mappings[i]);
    if (socket->is_open && !socket->handle)
        close(socket->fd);
    xsk_socket__delete(socket->handle);
    xsk_umem__delete(socket->umem);
    *socket = (struct xdp_socket){0};
}

// The fill ring got all the buffers at first, and since then one for each that has come back.
bool xdp_socket_is_idle(const struct xdp_socket *socket) {
    return sys_acquire(socket->fill.producer) - sys_acquire(socket->rx.consumer) ==
               socket->config.buffer_count &&
           sys_acquire(socket->completion.consumer) == sys_acquire(socket->tx.producer);
}

static u64 count_all_lost(const struct xdp_socket *socket) {
    struct xdp_statistics statistics = {0};
    getsockopt(socket->fd, SOL_XDP, XDP_STATISTICS, &statistics, &(socklen_t){sizeof statistics});
    return statistics.rx_dropped + statistics.rx_ring_full;
}

#define RING_OF(theirs)                              \
    ((struct gw_ring){.producer = (theirs).producer, \
                      .consumer = (theirs).consumer, \
                      .slots = (theirs).ring,        \
                      .mask = (theirs).mask})

struct gw_xdp_queue xdp_socket_start(struct xdp_socket *socket, u64 buffers) {
    const struct xdp_socket_config *config = &socket->config;
    struct gw_xdp_queue queue = {.rings = {.rx = RING_OF(socket->rx),
                                           .tx = RING_OF(socket->tx),
                                           .done = RING_OF(socket->completion),
                                           .free = RING_OF(socket->fill)},
                                 .umem = (u64)config->umem.start};
    struct xsk_ring_cons *completion = &socket->completion;
    completion->cached_prod = completion->cached_cons = sys_acquire(completion->consumer);
    socket->arrived_at_start = sys_acquire(socket->rx.consumer);
    socket->lost_at_start = count_all_lost(socket);
    socket->is_started = true;
    u32 unposted = socket->handle ? config->buffer_count : 0;
    for (u32 i = 0; i < unposted; i++)
        gw_xdp_release(&queue, i, buffers + (u64)i * config->buffer_bytes);
    xsk_ring_prod__submit(&socket->fill, unposted);
    return queue;
}

bool xdp_socket_wake(struct xdp_socket *socket) {
    bool in_flight = sys_acquire(socket->tx.producer) != sys_acquire(socket->completion.producer);
    if (in_flight && xsk_ring_prod__needs_wakeup(&socket->tx))
        sendto(socket->fd, NULL, 0, MSG_DONTWAIT, NULL, 0);
    if (xsk_ring_prod__needs_wakeup(&socket->fill))
        recvfrom(socket->fd, NULL, 0, MSG_DONTWAIT, NULL, NULL);
    return in_flight;
}

bool xdp_socket_is_bound(const struct xdp_socket *socket) {
    return recvfrom(socket->fd, NULL, 0, MSG_DONTWAIT, NULL, NULL) == 0 || errno != ENXIO;
}

u32 xdp_socket_count_arrived(const struct xdp_socket *socket) {
    return sys_acquire(socket->rx.producer) - socket->arrived_at_start;
}

u64 xdp_socket_count_lost(const struct xdp_socket *socket) {
    return socket->is_started ? count_all_lost(socket) - socket->lost_at_start : 0;
}
