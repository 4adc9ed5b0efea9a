#include "daemon/supervisor/notifier.h"

#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool notifier_open(struct notifier *notifier, struct error *error) {
    const char *name = getenv("NOTIFY_SOCKET");
    *notifier = (struct notifier){.address.sun_family = AF_UNIX};
    if (!name || !*name)
        return true;
    size_t length = strlen(name);
    if (length >= sizeof notifier->address.sun_path)
        return fail(error, "$NOTIFY_SOCKET is too long for a socket's address");
    notifier->socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (notifier->socket < 0)
        return fail(error, "cannot open a socket for systemd: %s", strerror(errno));
    memcpy(notifier->address.sun_path, name, length);
    if (*name == '@') // an abstract address
        notifier->address.sun_path[0] = '\0';
    notifier->address_length = offsetof(struct sockaddr_un, sun_path) + length;
    return true;
}

void notifier_close(struct notifier *notifier) {
    if (notifier_has_manager(notifier))
        close(notifier->socket);
    *notifier = (struct notifier){0};
}

void notifier_send(const struct notifier *notifier, const char *message) {
    if (notifier_has_manager(notifier))
        sendto(notifier->socket, message, strlen(message), MSG_NOSIGNAL,
               (const struct sockaddr *)&notifier->address, notifier->address_length);
}
