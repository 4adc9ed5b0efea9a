#include "daemon/ports/link_events.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <string.h>

#include "daemon/ports/links.h"

struct mnl_socket *link_events_open(struct error *error) {
    struct mnl_socket *events = mnl_socket_open2(NETLINK_ROUTE, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (events && mnl_socket_bind(events, RTMGRP_LINK, MNL_SOCKET_AUTOPID) == 0)
        return events;
    fail(error, "cannot subscribe to netlink's link events: %s", strerror(errno));
    if (events)
        mnl_socket_close(events);
    return NULL;
}

// With the family AF_BRIDGE, the same message means only that the interface has left a bridge.
static int on_message(const struct nlmsghdr *message, void *ports) {
    const struct ifinfomsg *link = mnl_nlmsg_get_payload(message);
    if (message->nlmsg_type == RTM_DELLINK && mnl_nlmsg_get_payload_len(message) >= sizeof *link &&
        link->ifi_family == AF_UNSPEC)
        links_note_removal(ports, (u32)link->ifi_index);
    return MNL_CB_OK;
}

// Events are lost when the socket overflows. A driver that a removal harms checks for that itself.
void link_events_read(struct mnl_socket *events, struct ports *ports) {
    enum { MAX_MESSAGES = 64, BUFFER_BYTES = 32 * 1024 };
    _Alignas(struct nlmsghdr) char buffer[BUFFER_BYTES];
    for (u32 i = 0; i < MAX_MESSAGES; i++) {
        ssize_t length = mnl_socket_recvfrom(events, buffer, sizeof buffer);
        if (length > 0)
            mnl_cb_run(buffer, (size_t)length, 0, 0, on_message, ports);
        else if (errno == EAGAIN)
            return;
    }
}
