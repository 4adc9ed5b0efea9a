#include "daemon/supervisor/control.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/observe/tapping.h"
#include "daemon/supervisor/listeners.h"
#include "daemon/supervisor/reload.h"
#include "daemon/supervisor/runtime_dir.h"

enum { MAX_WAITING_CLIENTS = 16, MAX_REQUEST_BYTES = 64 * 1024 };

static const struct verb {
    const char *name;
    control_handler *handle;
} verbs[] = {
    {"reload", reload_handle},
    {"trace", tapping_trace},

};

// One whose request is not yet whole. A cleared one is absent.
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

// A path in a message need not be UTF-8, which Jansson insists on.
static json_t *message_json(const char *message) {
    json_t *string = json_string(message);
    struct error ascii;
    snprintf(ascii.text, sizeof ascii.text, "%s", message);
    for (char *at = ascii.text; *at; at++)
        if (*at & 0x80)
            *at = '?';
    return string ? string : json_string(ascii.text);
}

void control_answer(int client, enum exit_status status, const char *const *messages) {
    json_t *list = json_array();
    for (; *messages; messages++)
        json_array_append_new(list, message_json(*messages));
    json_t *answer = json_pack("{s:i, s:o}", "status", status, "messages", list);
    char *text = json_dumps(answer, JSON_COMPACT);
    if (text && send(client, text, strlen(text), MSG_NOSIGNAL) > 0)
        send(client, "\n", 1, MSG_NOSIGNAL);
    free(text);
    json_decref(answer);
}

// Returns its socket.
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
    const struct verb *verb = NULL;
    for (size_t i = 0; name && i < COUNT_OF(verbs); i++)
        verb = strcmp(verbs[i].name, name) == 0 ? &verbs[i] : verb;
    int fd = forget(client);
    if (verb) {
        verb->handle(daemon, request, fd);
    } else {
        control_answer(fd, EXIT_USAGE, WORDS("the daemon does not know this request"));
        close(fd);
    }
    json_decref(request);
}

static int on_bytes(sd_event_source *source, int fd, uint32_t events, void *context) {
    (void)source;
    (void)events;
    struct client *client = context;
    char bytes[4096];
    ssize_t count = recv(fd, bytes, sizeof bytes, 0);
    if (count < 0 && errno == EAGAIN)
        return 0;
    if (count <= 0 || client->request.length + (size_t)count > MAX_REQUEST_BYTES) {
        control_answer(fd, EXIT_USAGE, WORDS("a request is one line of at most 64 KiB"));
        close(forget(client));
        return 0;
    }
    vector_append(&client->request, bytes, (size_t)count);
    if (memchr(bytes, '\n', (size_t)count))
        dispatch(client);
    return 0;
}

// A newcomer takes a free place, or else one of the others' in turn.
static int on_connection(sd_event_source *source, int listener, uint32_t events, void *context) {
    (void)events;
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
    *control = (struct control){daemon, .listener = -1};
    if (runtime_socket_address(runtime_dir, CONTROL_SOCKET, &control->address, error))
        control->listener = runtime_socket_listen(&control->address, 0600, error);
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
