// Messages for the service manager. Unlike sd_notify, sending one needs no free descriptor and
// never blocks.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "lib/error.h"

// A zeroed struct has no manager, and sends nothing.
struct notifier {
    int socket;
    struct sockaddr_un address;
    socklen_t address_length;
};

bool notifier_open(struct notifier *notifier, struct error *error);
void notifier_close(struct notifier *notifier);

static inline bool notifier_has_manager(const struct notifier *notifier) {
    return notifier->address_length;
}

// A message that the manager has no room for is dropped.
void notifier_send(const struct notifier *notifier, const char *message);
