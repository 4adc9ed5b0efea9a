#include "daemon/supervisor/notifier.h"

#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

static int manager = -1;
static struct sockaddr_un address = {.sun_family = AF_UNIX};
static socklen_t address_length;

bool notifier_open(struct error *error) {
    const char *name = getenv("NOTIFY_SOCKET");
    if (!name || !*name)
        return true;
    size_t length = strlen(name);
    if (length >= sizeof address.sun_path)
        return fail(error, "$NOTIFY_SOCKET is too long for a socket's address");
    manager = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (manager < 0)
        return fail(error, "cannot open a socket for systemd: %s", strerror(errno));
    memcpy(address.sun_path, name, length);
    if (*name == '@') // an abstract address
        address.sun_path[0] = '\0';
    address_length = offsetof(struct sockaddr_un, sun_path) + length;
    return true;
}

bool notifier_has_manager(void) {
    return manager >= 0;
}

void notifier_send(const char *message) {
    if (notifier_has_manager())
        sendto(manager, message, strlen(message), MSG_NOSIGNAL, (const struct sockaddr *)&address,
               address_length);
}
