#include "daemon/supervisor/stats_server.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "daemon/supervisor/listeners.h"
#include "daemon/supervisor/stats_routes.h"

enum { MAX_CLIENTS = 256, CLIENT_TIMEOUT_S = 10, CLIENT_BUFFER_BYTES = 32 * 1024 };

struct stats_server {
    struct MHD_Daemon *http;
    struct listeners listeners;
    int clients[MAX_CLIENTS]; // their sockets, oldest first
    u32 client_count;
};

static void forget_client(struct stats_server *server, int fd) {
    u32 kept = 0;
    for (u32 i = 0; i < server->client_count; i++)
        if (server->clients[i] != fd)
            server->clients[kept++] = server->clients[i];
    server->client_count = kept;
}

// The library owns the descriptor, and closes it on seeing the end of the stream.
static void evict_oldest_client(struct stats_server *server) {
    if (!server->client_count)
        return;
    shutdown(server->clients[0], SHUT_RDWR);
    forget_client(server, server->clients[0]);
}

// A newcomer takes the place of the oldest client. Were it to wait, stuck ones would lock it out.
static void on_client_change(void *context, struct MHD_Connection *connection, void **state,
                             enum MHD_ConnectionNotificationCode change) {
    (void)state;
    struct stats_server *server = context;
    int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    if (change == MHD_CONNECTION_NOTIFY_CLOSED) {
        forget_client(server, fd);
        return;
    }
    if (server->client_count == MAX_CLIENTS)
        evict_oldest_client(server);
    server->clients[server->client_count++] = fd;
}

// One at a time, so that a request is answered before a crowd behind it can evict its client.
static int on_connection(sd_event_source *source, int listener, uint32_t events, void *context) {
    (void)source;
    (void)events;
    struct stats_server *server = context;
    struct sockaddr_storage peer;
    socklen_t length = sizeof peer;
    int fd = accept4(listener, (struct sockaddr *)&peer, &length, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0)
        MHD_add_connection(server->http, fd, (struct sockaddr *)&peer, length); // or closes it
    else if (errno == EMFILE || errno == ENFILE)
        evict_oldest_client(server);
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

static bool start_http(struct stats_server *server, struct daemon *daemon, struct error *error) {
    // The library's own limit leaves room for evicted clients that it has yet to close.
    server->http = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET, 0, NULL, NULL, stats_answer, daemon,
        MHD_OPTION_NOTIFY_CONNECTION, on_client_change, server, MHD_OPTION_CONNECTION_LIMIT,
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

struct stats_server *stats_server_start(struct daemon *daemon, sd_event *loop,
                                        const char *runtime_dir, struct error *error) {
    struct stats_server *server = allocate(1, sizeof *server);
    if (listeners_open(&server->listeners, runtime_dir, error) &&
        start_http(server, daemon, error) && join_loop(server, loop, error))
        return server;
    stats_server_stop(server);
    return NULL;
}

void stats_server_stop(struct stats_server *server) {
    if (!server)
        return;
    if (server->http)
        MHD_stop_daemon(server->http);
    listeners_close(&server->listeners);
    free(server);
}

// A timeout of zero means work that the descriptor will not announce again.
void stats_server_run(struct stats_server *server) {
    enum { MOST_ROUNDS = 16 };
    MHD_UNSIGNED_LONG_LONG timeout_ms = 0;
    for (u32 round = 0; round < MOST_ROUNDS && timeout_ms == 0; round++) {
        MHD_run(server->http);
        if (MHD_get_timeout(server->http, &timeout_ms) != MHD_YES)
            return;
    }
}
