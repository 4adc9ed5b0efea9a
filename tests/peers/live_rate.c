// live-rate CAPTURE OUT IN QUEUES RUNS SECONDS
//
// Sends a capture of TCP over IPv4, lap after lap, out of one veth, and takes it back in on
// another. Each queue has a thread that sends, and where there are CPUs enough another that
// receives. Each lap goes to an address of its own, so its connections are new. No more than a
// window of frames is under way, so whatever lies between the two veths sets the pace and need lose
// nothing. It may block frames, but not the capture's last.
#include <bpf/bpf.h>
#include <errno.h>
#include <net/if.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <xdp/xsk.h>

#include "kernels/net/reset.h"
#include "tests/peers/peer.h"

enum { CHUNK_BYTES = 2048, SLOTS = 8192, WINDOW = 1024, BURST = 32, PATIENCE_S = 10 };

enum { POLL_INTERVAL_NS = 20000 };

enum {
    STAMP_AT = 6, // the source MAC address
    IP_CHECKSUM_AT = ETHERNET_BYTES + 10,
    HOST_AT = ETHERNET_BYTES + 18, // the lower half of the destination
    TCP_CHECKSUM_AT = ETHERNET_BYTES + IPV4_BYTES + 16,
};

struct __attribute__((packed)) stamp {
    u8 kind_of_address, queue;
    u32 number; // among its queue's frames
};

struct end {
    struct xsk_socket *socket;
    struct xsk_ring_cons rx, completion;
    struct xsk_ring_prod tx, fill;
    u8 *chunks;
};

// What the two threads write lies in different cache lines.
struct __attribute__((aligned(128))) lane {
    struct thread sender, receiver;
    u32 queue;
    bool *came_back; // for each frame of the first lap

    struct end out __attribute__((aligned(128)));
    u32 sent;
    _Atomic u64 waited_ns;
    atomic_bool finished;

    struct end in __attribute__((aligned(128)));
    _Atomic u64 received;
    // Frames up to the latest that came back, on whichever queue.
    _Atomic u32 settled __attribute__((aligned(128)));
};

static struct frames lap;
static struct lane *lanes;
static u32 lane_count;
static bool has_receivers;
static atomic_bool last_lap, stopping;

static void open_end(struct end *end, const char *interface, u32 queue, u32 chunks) {
    struct xsk_umem_config umem_config = {SLOTS, SLOTS, CHUNK_BYTES};
    struct xsk_socket_config config = {.rx_size = SLOTS,
                                       .tx_size = SLOTS,
                                       .libxdp_flags = XSK_LIBXDP_FLAGS__INHIBIT_PROG_LOAD,
                                       .bind_flags = XDP_COPY};
    struct xsk_umem *umem;
    size_t bytes = round_up((size_t)chunks * CHUNK_BYTES, HUGEPAGE_BYTES);
    end->chunks = map_bytes(bytes);
    int status =
        xsk_umem__create(&umem, end->chunks, bytes, &end->fill, &end->completion, &umem_config);
    if (!status)
        status =
            xsk_socket__create(&end->socket, interface, queue, umem, &end->rx, &end->tx, &config);
    REQUIRE(!status, "cannot bind to queue %u of %s: %s", queue, interface, strerror(-status));
}

// A veth that coalesces its interrupts holds 256 frames, and drops any more. Linux doubles this
// limit, and charges at least 640 bytes for each of those frames.
static void limit_unprocessed_frames(const struct end *end) {
    int bytes = 256 * 640 / 2;
    REQUIRE(!setsockopt(xsk_socket__fd(end->socket), SOL_SOCKET, SO_SNDBUF, &bytes, sizeof bytes),
            "cannot set the send buffer's size: %s", strerror(errno));
}

static void open_lane(struct lane *lane, const char *out, const char *in) {
    u32 slot = 0;
    lane->came_back = allocate(lap.count, sizeof *lane->came_back);
    open_end(&lane->out, out, lane->queue, lap.count);
    limit_unprocessed_frames(&lane->out);
    for (u32 i = 0; i < lap.count; i++) {
        u32 length = lap.items[i].length;
        REQUIRE(length >= TCP_CHECKSUM_AT + 2 && length <= CHUNK_BYTES - XDP_PACKET_HEADROOM,
                "frame %u cannot have %u bytes", i + 1, length);
        memcpy(lane->out.chunks + (size_t)i * CHUNK_BYTES, lap.items[i].bytes, length);
    }
    open_end(&lane->in, in, lane->queue, SLOTS / 2);
    xsk_ring_prod__reserve(&lane->in.fill, SLOTS / 2, &slot);
    for (u32 i = 0; i < SLOTS / 2; i++)
        *xsk_ring_prod__fill_addr(&lane->in.fill, slot + i) = (u64)i * CHUNK_BYTES;
    xsk_ring_prod__submit(&lane->in.fill, SLOTS / 2);
}

// The program is `return bpf_redirect_map(&sockets, frame->rx_queue_index, XDP_DROP)`.
static void steer_to_lanes(const char *interface) {
    int sockets =
        bpf_map_create(BPF_MAP_TYPE_XSKMAP, NULL, sizeof(u32), sizeof(int), lane_count, NULL);
    REQUIRE(sockets >= 0, "cannot create a BPF map: %s", strerror(errno));
    for (u32 queue = 0; queue < lane_count; queue++) {
        int fd = xsk_socket__fd(lanes[queue].in.socket);
        REQUIRE(!bpf_map_update_elem(sockets, &queue, &fd, 0), "cannot fill a BPF map: %s",
                strerror(errno));
    }
    const struct bpf_insn code[] = {
        {BPF_LDX | BPF_MEM | BPF_W, BPF_REG_2, BPF_REG_1, offsetof(struct xdp_md, rx_queue_index)},
        {BPF_LD | BPF_DW, BPF_REG_1, BPF_PSEUDO_MAP_FD, .imm = sockets},
        {0},
        {BPF_ALU64 | BPF_MOV, BPF_REG_3, .imm = XDP_DROP},
        {BPF_JMP | BPF_CALL, .imm = BPF_FUNC_redirect_map},
        {BPF_JMP | BPF_EXIT},
    };
    int program = bpf_prog_load(BPF_PROG_TYPE_XDP, NULL, "GPL", code, COUNT_OF(code), NULL);
    REQUIRE(program >= 0 &&
                bpf_link_create(program, (int)if_nametoindex(interface), BPF_XDP, NULL) >= 0,
            "cannot attach an XDP program to %s: %s", interface, strerror(errno));
}

static u32 word_at(const u8 *frame, u32 offset) {
    return (u32)frame[offset] << 8 | frame[offset + 1];
}

// By RFC 1624, which also leaves a wrong checksum wrong.
static void readdress(u8 *frame, u32 host) {
    u32 change = (word_at(frame, HOST_AT) ^ 0xffff) + host;
    put_be(frame + HOST_AT, host, 2);
    put_be(frame + IP_CHECKSUM_AT, ~sum_fold((word_at(frame, IP_CHECKSUM_AT) ^ 0xffff) + change),
           2);
    put_be(frame + TCP_CHECKSUM_AT, ~sum_fold((word_at(frame, TCP_CHECKSUM_AT) ^ 0xffff) + change),
           2);
}

// Linux has copied the frames by the time that this returns, so the next lap may change them.
static void send_burst(struct lane *lane) {
    struct end *out = &lane->out;
    u32 first = lane->sent % lap.count;
    u32 count = min_u32(BURST, lap.count - first);
    u32 host = (lane->sent / lap.count * lane_count + lane->queue) & 0xffff;
    u32 slot = 0;
    xsk_ring_prod__reserve(&out->tx, count, &slot);
    for (u32 i = 0; i < count; i++) {
        struct xdp_desc descriptor = {(u64)(first + i) * CHUNK_BYTES, lap.items[first + i].length};
        struct stamp stamp = {2, (u8)lane->queue, lane->sent++};
        memcpy(out->chunks + descriptor.addr + STAMP_AT, &stamp, sizeof stamp);
        readdress(out->chunks + descriptor.addr, host);
        *xsk_ring_prod__tx_desc(&out->tx, slot + i) = descriptor;
    }
    xsk_ring_prod__submit(&out->tx, count);
    while (xsk_prod_nb_free(&out->tx, SLOTS) < SLOTS) {
        REQUIRE(sendto(xsk_socket__fd(out->socket), NULL, 0, MSG_DONTWAIT, NULL, 0) == 0 ||
                    errno == EAGAIN || errno == EBUSY,
                "cannot send: %s", strerror(errno));
        xsk_ring_cons__release(&out->completion,
                               xsk_ring_cons__peek(&out->completion, SLOTS, &slot));
    }
}

static void note_return(const u8 *frame) {
    struct stamp stamp;
    memcpy(&stamp, frame + STAMP_AT, sizeof stamp);
    REQUIRE(stamp.queue < lane_count, "a frame came back that was never sent");
    struct lane *sender = &lanes[stamp.queue];
    if (stamp.number < lap.count)
        sender->came_back[stamp.number] = true;
    if (stamp.number >= sender->settled)
        atomic_store_explicit(&sender->settled, stamp.number + 1, memory_order_relaxed);
}

static void receive(struct lane *lane) {
    struct end *in = &lane->in;
    u32 slot = 0;
    u32 fill_slot = 0;
    u32 count = xsk_ring_cons__peek(&in->rx, WINDOW, &slot);
    if (!count)
        return;
    xsk_ring_prod__reserve(&in->fill, count, &fill_slot);
    for (u32 i = 0; i < count; i++) {
        u64 offset = xsk_ring_cons__rx_desc(&in->rx, slot + i)->addr;
        note_return(in->chunks + offset);
        *xsk_ring_prod__fill_addr(&in->fill, fill_slot + i) = offset;
    }
    xsk_ring_cons__release(&in->rx, count);
    xsk_ring_prod__submit(&in->fill, count);
    lane->received += count;
}

static void await_all_but(struct lane *lane, u32 under_way) {
    if (!has_receivers)
        receive(lane);
    if (lane->sent - lane->settled <= under_way)
        return;
    u64 began = monotonic_ns();
    while (lane->sent - lane->settled > under_way) {
        REQUIRE(monotonic_ns() - began < PATIENCE_S * NS_PER_S,
                "queue %u sent %u frames, but none after the first %u came back", lane->queue,
                lane->sent, lane->settled);
        if (!has_receivers)
            receive(lane);
    }
    lane->waited_ns += monotonic_ns() - began;
}

// It pauses between polls, each of which takes the ring's index from the cache of the program
// under test.
static void *run_receiver(void *lane) {
    while (!stopping) {
        receive(lane);
        sleep_ns(POLL_INTERVAL_NS);
    }
    receive(lane);
    return NULL;
}

static void *run_sender(void *argument) {
    struct lane *lane = argument;
    while (!last_lap || lane->sent % lap.count) {
        await_all_but(lane, WINDOW - BURST);
        send_burst(lane);
    }
    await_all_but(lane, 0);
    lane->finished = true;
    return has_receivers ? NULL : run_receiver(lane);
}

static u64 frames_received(void) {
    u64 total = 0;
    for (u32 i = 0; i < lane_count; i++)
        total += lanes[i].received;
    return total;
}

static u64 time_waited(void) {
    u64 total = 0;
    for (u32 i = 0; i < lane_count; i++)
        total += lanes[i].waited_ns;
    return total;
}

// A lap, and then the time of a run, warm up.
static void measure(u32 runs, double seconds) {
    for (u32 i = 0; i < lane_count; i++)
        start_pinned(&lanes[i].sender, i, run_sender, &lanes[i]);
    for (u32 i = 0; i < lane_count && has_receivers; i++)
        start_pinned(&lanes[i].receiver, lane_count + i, run_receiver, &lanes[i]);
    for (u32 i = 0; i < lane_count; i++)
        while (lanes[i].settled < lap.count)
            sleep_ns(NS_PER_MS);
    sleep_ns((u64)(seconds * NS_PER_S));
    u64 began = monotonic_ns();
    u64 waited = time_waited();
    printf("\"frames_per_second\": ");
    print_rates(frames_received, runs, seconds);
    printf(", \"waiting_share\": %f",
           (double)(time_waited() - waited) / (double)(monotonic_ns() - began) / lane_count);
    last_lap = true;
    for (u32 i = 0; i < lane_count; i++)
        while (!lanes[i].finished)
            sleep_ns(NS_PER_MS);
    sleep_ns(20 * NS_PER_MS); // for frames that were overtaken
    stopping = true;
    for (u32 i = 0; i < lane_count; i++) {
        thread_join(&lanes[i].sender);
        thread_join(&lanes[i].receiver);
    }
}

// `missing` has the frames, from 0, that came back from no queue's first lap.
static void print_counts(void) {
    u32 laps = 0;
    for (u32 i = 0; i < lane_count; i++)
        laps += lanes[i].sent / lap.count;
    printf(", \"laps\": %u, \"received\": %llu, \"missing\": [", laps, frames_received());
    for (u32 frame = 0, found = 0; frame < lap.count; frame++) {
        bool came_back = false;
        for (u32 i = 0; i < lane_count; i++)
            came_back |= lanes[i].came_back[frame];
        if (!came_back)
            printf("%s%u", found++ ? ", " : "", frame);
    }
    printf("]");
}

int main(int count, char **arguments) {
    REQUIRE(count == 7, "usage: live-rate CAPTURE OUT IN QUEUES RUNS SECONDS");
    u32 runs = (u32)positive_number(arguments[5]);
    double seconds = positive_number(arguments[6]);
    lap = frames_load(arguments[1]);
    lane_count = (u32)positive_number(arguments[4]);
    REQUIRE(lane_count <= usable_cpu_count(), "%u queues need a CPU each", lane_count);
    has_receivers = 2 * lane_count <= usable_cpu_count();
    lanes = allocate_lines(lane_count, sizeof *lanes);
    for (u32 queue = 0; queue < lane_count; queue++) {
        lanes[queue].queue = queue;
        open_lane(&lanes[queue], arguments[2], arguments[3]);
    }
    steer_to_lanes(arguments[3]);
    printf("{");
    measure(runs, seconds);
    print_counts();
    puts("}");
    return EXIT_OK;
}
