#include "daemon/supervisor/control.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/base/control_protocol.h"
#include "daemon/base/runtime_dir.h"
#include "daemon/observe/observer.h"
#include "daemon/supervisor/listeners.h"
#include "daemon/supervisor/set_clients.h"
#include "daemon/supervisor/upgrade.h"

enum { MAX_WAITING_CLIENTS = 16, MAX_REQUEST_BYTES = 64 * 1024 };

// A client whose request has not fully arrived. A zeroed struct is a free slot.
struct client {
    struct control *control;
    sd_event_source *source;
    struct vector request;
};

struct control {
    struct daemon *daemon;
    struct sockaddr_un address;
    int listener;
    struct client clients[MAX_WAITING_CLIENTS];
    u32 next_client;
};

// Frees the client's slot, and returns its socket.
static int forget(struct client *client) {
    int fd = sd_event_source_get_io_fd(client->source);
    sd_event_source_disable_unref(client->source);
    vector_free(&client->request);
    *client = (struct client){0};
    return fd;
}

static void dispatch(struct client *client) {
    struct daemon *daemon = client->control->daemon;
    json_t *request = json_loadb(client->request.data, client->request.length, 0, NULL);
    const char *name = json_string_value(json_object_get(request, "verb"));
    int fd = forget(client);
    // Each handler closes the socket, now or later.
    if (name && strcmp(name, "reload") == 0)
        daemon_reload(daemon, fd, json_is_true(json_object_get(request, "force")));
    else if (name && strcmp(name, "upgrade") == 0)
        upgrade_ask(daemon, fd);
    else if (name && strcmp(name, "set") == 0)
        set_clients_add(daemon->sets, request, fd);
    else if (name && strcmp(name, "trace") == 0)
        observer_trace(daemon->observer, daemon->spec, request, fd);
    else
        control_refuse(fd, EXIT_USAGE, "the daemon does not know this request");
    json_decref(request);
}

static int on_bytes(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *context) {
    struct client *client = context;
    char bytes[4096];
    ssize_t count = recv(fd, bytes, sizeof bytes, 0);
    if (count < 0 && errno == EAGAIN)
        return 0;
    if (count <= 0 || client->request.length + (size_t)count > MAX_REQUEST_BYTES) {
        control_refuse(forget(client), EXIT_USAGE, "a request is one line of at most 64 KiB");
        return 0;
    }
    vector_append(&client->request, bytes, (size_t)count);
    if (memchr(bytes, '\n', (size_t)count))
        dispatch(client);
    return 0;
}

// A new client takes a free slot. If there is none, the slots are evicted round robin.
static int on_connection(sd_event_source *source, int listener, UNUSED uint32_t events,
                         void *context) {
    struct control *control = context;
    int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 && listener_lacks_resources(errno))
        listener_pause(source, errno);
    if (fd < 0)
        return 0;
    for (u32 i = 0; i < MAX_WAITING_CLIENTS && control->clients[control->next_client].source; i++)
        control->next_client = (control->next_client + 1) % MAX_WAITING_CLIENTS;
    struct client *client = &control->clients[control->next_client];
    control->next_client = (control->next_client + 1) % MAX_WAITING_CLIENTS;
    if (client->source)
        close(forget(client));
    client->control = control;
    if (sd_event_add_io(sd_event_source_get_event(source), &client->source, fd, EPOLLIN, on_bytes,
                        client) < 0)
        close(fd);
    return 0;
}

struct control *control_start(struct daemon *daemon, const char *runtime_dir, struct error *error) {
    struct control *control = allocate(1, sizeof *control);
    *control = (struct control){.daemon = daemon, .listener = -1};
    if (runtime_socket_address(runtime_dir, CONTROL_SOCKET, &control->address, error))
        control->listener = runtime_socket_listen(&control->address, SOCK_STREAM, 0600, error);
    if (control->listener >= 0 && (sd_event_add_io(daemon->loop, NULL, control->listener, EPOLLIN,
                                                   on_connection, control) >= 0 ||
                                   fail(error, "cannot watch " CONTROL_SOCKET)))
        return control;
    control_stop(control);
    return NULL;
}

void control_stop(struct control *control) {
    if (!control)
        return;
    for (u32 i = 0; i < MAX_WAITING_CLIENTS; i++)
        if (control->clients[i].source)
            close(forget(&control->clients[i]));
    if (control->listener >= 0) {
        unlink(control->address.sun_path);
        close(control->listener);
    }
    free(control);
}
