#include "daemon/supervisor/stats_server.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "daemon/supervisor/listeners.h"
#include "daemon/supervisor/stats_renderer.h"
#include "daemon/supervisor/stats_routes.h"

enum { MAX_CLIENTS = 256, CLIENT_TIMEOUT_S = 10, CLIENT_BUFFER_BYTES = 32 * 1024 };

// A client is disconnected once this much has been rendered since its own answer, which bounds the
// memory of answers that are not read.
enum { MAX_NEWER_BYTES = 32 << 20 };

// Clients beyond the first few leave this many descriptors for reloads, captures and a failover.
enum { RESERVED_DESCRIPTORS = 32, FEW_CLIENTS = 4 };

// While a client is queued or rendering, libmicrohttpd has its connection suspended.
enum client_phase { CLIENT_ASKING, CLIENT_QUEUED, CLIENT_RENDERING, CLIENT_ANSWERED };

struct client {
    struct MHD_Connection *connection;
    int fd;
    enum client_phase phase;
    const struct route *route;
    u64 answered_at; // the server's rendered_bytes at its answer
};

struct stats_server {
    struct daemon *daemon;
    struct MHD_Daemon *http;
    struct listeners listeners;
    struct stats_renderer *renderer;
    const struct route *rendering;
    u64 rendered_bytes;
    struct client clients[MAX_CLIENTS]; // oldest first
    u32 client_count;
};

// Returns NULL for a client that has been evicted.
static struct client *find_client(struct stats_server *server,
                                  const struct MHD_Connection *connection) {
    for (u32 i = 0; i < server->client_count; i++)
        if (server->clients[i].connection == connection)
            return &server->clients[i];
    return NULL;
}

static void forget_client(struct stats_server *server, struct client *client) {
    const struct client *last = &server->clients[--server->client_count];
    memmove(client, client + 1, (size_t)(last - client) * sizeof *client);
}

// The library owns the descriptor, and closes it on seeing the end of the stream.
static void evict_client(struct stats_server *server, struct client *client) {
    shutdown(client->fd, SHUT_RDWR);
    if (client->phase == CLIENT_QUEUED || client->phase == CLIENT_RENDERING)
        MHD_resume_connection(client->connection);
    forget_client(server, client);
}

// When the table is full, a new client evicts the oldest, so that stuck clients cannot lock it out.
static void on_client_change(void *context, struct MHD_Connection *connection, void **state,
                             enum MHD_ConnectionNotificationCode change) {
    (void)state;
    struct stats_server *server = context;
    if (change == MHD_CONNECTION_NOTIFY_CLOSED) {
        struct client *client = find_client(server, connection);
        if (client)
            forget_client(server, client);
        return;
    }
    if (server->client_count == MAX_CLIENTS)
        evict_client(server, server->clients);
    int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    server->clients[server->client_count++] = (struct client){.connection = connection, .fd = fd};
}

// One answer serves all the clients that asked for it before its snapshot.
static void render_next(void *context) {
    struct stats_server *server = context;
    if (!stats_renderer_is_ready(server->renderer))
        return;
    server->rendering = NULL;
    for (struct client *client = server->clients; client < server->clients + server->client_count;
         client++) {
        if (client->phase != CLIENT_QUEUED)
            continue;
        server->rendering = server->rendering ? server->rendering : client->route;
        if (client->route == server->rendering)
            client->phase = CLIENT_RENDERING;
    }
    if (server->rendering)
        stats_renderer_begin(server->renderer, server->rendering->print);
}

// Returns whether the client may stay.
static bool offer_answer(const struct stats_server *server, struct client *client,
                         struct MHD_Response *response) {
    if (client->phase == CLIENT_ANSWERED)
        return server->rendered_bytes - client->answered_at <= MAX_NEWER_BYTES;
    if (client->phase != CLIENT_RENDERING)
        return true;
    if (!response || MHD_queue_response(client->connection, MHD_HTTP_OK, response) != MHD_YES)
        return false;
    client->phase = CLIENT_ANSWERED;
    client->answered_at = server->rendered_bytes;
    MHD_resume_connection(client->connection);
    return true;
}

static void on_rendered(void *context, char *text, size_t length) {
    struct stats_server *server = context;
    struct MHD_Response *response = route_response(server->rendering, text, length);
    server->rendered_bytes += length;
    for (u32 i = server->client_count; i-- > 0;)
        if (!offer_answer(server, &server->clients[i], response))
            evict_client(server, &server->clients[i]);
    if (response)
        MHD_destroy_response(response); // the connections have references of their own
    stats_server_run(server);
}

static enum MHD_Result on_head(void *context, struct MHD_Connection *connection, const char *path,
                               const char *method, const char *version, const char *upload,
                               size_t *upload_bytes, void **request_state) {
    (void)version;
    (void)upload;
    (void)upload_bytes;
    (void)request_state;
    struct stats_server *server = context;
    struct client *client = find_client(server, connection);
    if (!client)
        return MHD_NO;
    client->route = route_find(method, path);
    if (!client->route->print)
        return route_answer_at_once(client->route, server->daemon, connection);
    client->phase = CLIENT_QUEUED;
    MHD_suspend_connection(connection);
    render_next(server);
    return MHD_YES;
}

// A new descriptor is the lowest that is free, so the highest in use shows how many were left.
static bool clients_use_reserve(const struct stats_server *server, int newest_fd) {
    struct rlimit limit;
    int highest = newest_fd;
    for (u32 i = 0; i < server->client_count; i++)
        highest = server->clients[i].fd > highest ? server->clients[i].fd : highest;
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
           (rlim_t)highest + RESERVED_DESCRIPTORS >= limit.rlim_cur;
}

// Accepts one client at a time, so that its request is read before later clients can evict it.
static int on_connection(sd_event_source *source, int listener, uint32_t events, void *context) {
    (void)events;
    struct stats_server *server = context;
    struct sockaddr_storage peer;
    socklen_t length = sizeof peer;
    int fd = accept4(listener, (struct sockaddr *)&peer, &length, SOCK_NONBLOCK | SOCK_CLOEXEC);
    bool short_of_room = fd < 0 ? listener_lacks_resources(errno) : clients_use_reserve(server, fd);
    bool asks = server->client_count && server->clients[0].phase == CLIENT_ASKING;
    if (short_of_room && (server->client_count >= FEW_CLIENTS || (fd < 0 && asks)))
        evict_client(server, server->clients);
    else if (short_of_room && fd < 0)
        listener_pause(source, errno);
    if (fd >= 0)
        MHD_add_connection(server->http, fd, (struct sockaddr *)&peer, length); // or closes it
    stats_server_run(server);
    return 0;
}

static int on_request(sd_event_source *source, int fd, uint32_t events, void *server) {
    (void)source;
    (void)fd;
    (void)events;
    stats_server_run(server);
    return 0;
}

static bool start_http(struct stats_server *server, struct error *error) {
    // The library's own limit leaves room for evicted clients that it has yet to close.
    server->http = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, on_head,
        server, MHD_OPTION_NOTIFY_CONNECTION, on_client_change, server, MHD_OPTION_CONNECTION_LIMIT,
        2U * MAX_CLIENTS, MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)CLIENT_TIMEOUT_S,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CLIENT_BUFFER_BYTES, MHD_OPTION_END);
    return server->http || fail(error, "cannot start the HTTP server for the statistics");
}

static bool join_loop(struct stats_server *server, sd_event *loop, struct error *error) {
    int requests = MHD_get_daemon_info(server->http, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    int status = sd_event_add_io(loop, NULL, requests, EPOLLIN, on_request, server);
    for (int i = 0; i < server->listeners.count && status >= 0; i++)
        status =
            sd_event_add_io(loop, NULL, server->listeners.fds[i], EPOLLIN, on_connection, server);
    return status >= 0 || fail(error, "cannot watch the statistics sockets: %s", strerror(-status));
}

struct stats_server *stats_server_start(struct daemon *daemon, const char *runtime_dir,
                                        struct error *error) {
    struct stats_server *server = allocate(1, sizeof *server);
    server->daemon = daemon;
    server->renderer = stats_renderer_create(daemon, on_rendered, render_next, server, error);
    if (server->renderer && listeners_open(&server->listeners, runtime_dir, error) &&
        start_http(server, error) && join_loop(server, daemon->loop, error))
        return server;
    stats_server_stop(server);
    return NULL;
}

void stats_server_stop(struct stats_server *server) {
    if (!server)
        return;
    stats_renderer_free(server->renderer);
    while (server->client_count) // libmicrohttpd cannot stop with a suspended connection
        evict_client(server, server->clients);
    if (server->http)
        MHD_stop_daemon(server->http);
    listeners_close(&server->listeners);
    free(server);
}

// A timeout of zero means work that the descriptor will not announce again.
void stats_server_run(struct stats_server *server) {
    enum { MAX_ROUNDS = 16 };
    MHD_UNSIGNED_LONG_LONG timeout_ms = 0;
    for (u32 round = 0; round < MAX_ROUNDS && timeout_ms == 0; round++) {
        MHD_run(server->http);
        if (MHD_get_timeout(server->http, &timeout_ms) != MHD_YES)
            return;
    }
}
