#include "tests/mlx5/model/interface.h"

#include "tests/mlx5/model/packet.h"

#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

// Going past the system's limit takes a privilege that a user namespace lacks.
static void enlarge_buffer(int fd, int forcing_option, int option) {
    int bytes = 64 << 20;
    if (setsockopt(fd, SOL_SOCKET, forcing_option, &bytes, sizeof bytes) != 0)
        setsockopt(fd, SOL_SOCKET, option, &bytes, sizeof bytes);
}

int interface_open(const char *name) {
    int on = 1;
    struct sockaddr_ll address = {.sll_family = AF_PACKET,
                                  .sll_protocol = htons(ETH_P_ALL),
                                  .sll_ifindex = if_nametoindex(name)};
    // Index 0 would bind to every interface. Protocol 0 hears nothing before the bind.
    int fd =
        address.sll_ifindex ? socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, 0) : -1;
    if (fd < 0 || setsockopt(fd, SOL_PACKET, PACKET_AUXDATA, &on, sizeof on) != 0 ||
        setsockopt(fd, SOL_PACKET, PACKET_IGNORE_OUTGOING, &on, sizeof on) != 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof address) != 0)
        fatal("cannot use %s as a wire: %m", name);
    enlarge_buffer(fd, SO_RCVBUFFORCE, SO_RCVBUF);
    enlarge_buffer(fd, SO_SNDBUFFORCE, SO_SNDBUF);
    return fd;
}

unsigned interface_mtu(const char *name) {
    struct ifreq request = {0};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        fatal("cannot ask for the MTU of %s: %m", name);
    unsigned mtu = ioctl(fd, SIOCGIFMTU, &request) == 0 ? request.ifr_mtu : ETH_DATA_LEN;
    close(fd);
    return mtu;
}

// The kernel keeps the outer tag aside, and leaves local senders' checksums to the hardware.
static uint32_t restore(uint8_t *bytes, uint32_t length, const struct tpacket_auxdata *extra) {
    bool is_tagged = extra->tp_status & TP_STATUS_VLAN_VALID;
    uint32_t full_length = length + (is_tagged ? 4 : 0);
    if (full_length > LARGEST_FRAME)
        return full_length;
    if (is_tagged) {
        bool has_type = extra->tp_status & TP_STATUS_VLAN_TPID_VALID;
        memmove(bytes + 16, bytes + 12, length - 12);
        put_bytes(bytes + 12, 2, has_type ? extra->tp_vlan_tpid : ETH_P_8021Q);
        put_bytes(bytes + 14, 2, extra->tp_vlan_tci);
    }
    if (extra->tp_status & TP_STATUS_CSUMNOTREADY) {
        struct packet packet;
        packet_parse(&packet, bytes, full_length);
        packet_fill_transport_checksum(&packet);
    }
    return full_length;
}

uint32_t interface_receive(int fd, uint8_t *bytes) {
    struct tpacket_auxdata extra = {0};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof extra)];
    struct iovec piece = {bytes, LARGEST_FRAME};
    struct msghdr message = {.msg_iov = &piece,
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    ssize_t length = recvmsg(fd, &message, MSG_TRUNC);
    if (length <= 0)
        return 0;
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header)
        memcpy(&extra, CMSG_DATA(header), sizeof extra);
    return restore(bytes, length, &extra);
}

// A wire may be down or congested, and a NIC does not hear of the loss.
void interface_send(int fd, const uint8_t *bytes, uint32_t length) {
    if (send(fd, bytes, length, 0) < 0 && errno == EMSGSIZE)
        fprintf(stderr, "mlx5 model: the wire's MTU is too small for a frame of %u bytes\n",
                length);
}
