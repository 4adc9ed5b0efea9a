#include "daemon/supervisor/stats_server.h"

#include <errno.h>
#include <microhttpd.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "daemon/base/loop_timer.h"
#include "daemon/supervisor/health.h"
#include "daemon/supervisor/listeners.h"
#include "lib/threads.h"

enum { MAX_CLIENTS = 256, CLIENT_TIMEOUT_S = 10, CLIENT_BUFFER_BYTES = 32 * 1024, POLL_US = 500 };

// A client is disconnected once this much has been rendered since its own answer, which bounds the
// memory of answers that are not read.
enum { MAX_NEWER_BYTES = 32 << 20 };

// Clients beyond the first few leave this many descriptors for reloads, captures and a failover.
enum { RESERVED_DESCRIPTORS = 32, FEW_CLIENTS = 4 };

static bool print_stats(const struct snapshot *snapshot, FILE *out) {
    json_t *stats = snapshot_json(snapshot);
    bool ok = json_dumpf(stats, out, JSON_INDENT(2)) == 0 && fputc('\n', out) != EOF;
    json_decref(stats);
    return ok;
}

static const struct route {
    const char *path, *content_type;
    bool (*print)(const struct snapshot *snapshot, FILE *out); // returns whether all was written
} routes[] = {
    {"/metrics", "text/plain; version=0.0.4; charset=utf-8", snapshot_print_prometheus},
    {"/stats", "application/json", print_stats},
};

// A thread turns the snapshot into text, since with many rules that takes too long for the loop.
struct rendering {
    const struct route *route;
    struct thread thread;
    struct spec *spec; // which holds the snapshot's names
    struct snapshot snapshot;
    char *text; // NULL after a failure
    size_t length;
    u64 began_ns;
    atomic_bool done;
};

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
    sd_event_source *timer;
    enum { READY, RENDERING, RESTING } phase;
    struct rendering rendering;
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
static void on_client_change(void *context, struct MHD_Connection *connection, UNUSED void **state,
                             enum MHD_ConnectionNotificationCode change) {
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

static void *render(void *argument) {
    struct rendering *self = argument;
    FILE *out = open_memstream(&self->text, &self->length);
    bool ok = out && self->route->print(&self->snapshot, out);
    if (out && (fclose(out) != 0 || !ok)) {
        free(self->text);
        self->text = NULL;
    }
    self->done = true;
    return NULL;
}

static void end_rendering(struct rendering *rendering) {
    thread_join(&rendering->thread);
    snapshot_free(&rendering->snapshot);
    spec_free(rendering->spec);
}

// One answer serves all the clients that asked for it before its snapshot.
static void render_next(struct stats_server *server) {
    const struct route *route = NULL;
    for (u32 i = 0; server->phase == READY && i < server->client_count; i++) {
        struct client *client = &server->clients[i];
        if (client->phase == CLIENT_QUEUED && (!route || client->route == route)) {
            route = client->route;
            client->phase = CLIENT_RENDERING;
        }
    }
    if (!route)
        return;
    struct rendering *rendering = &server->rendering;
    struct error ignored;
    *rendering = (struct rendering){
        .route = route, .spec = spec_retain(server->daemon->spec), .began_ns = monotonic_ns()};
    rendering->snapshot = daemon_snapshot(server->daemon);
    // A thread's stack takes far more memory than an answer, and a reload may have left little.
    if (!thread_start(&rendering->thread, "gw-stats", render, rendering, &ignored))
        render(rendering);
    server->phase = RENDERING;
    loop_timer_set(server->timer, POLL_US);
}

// Takes over `text`, which is from malloc. Returns NULL if `text` is NULL, or on failure.
static struct MHD_Response *make_response(const char *content_type, char *text, size_t length) {
    struct MHD_Response *response =
        text ? MHD_create_response_from_buffer_with_free_callback(length, text, free) : NULL;
    if (!response) {
        free(text);
        return NULL;
    }
    MHD_add_response_header(response, "Content-Type", content_type);
    MHD_add_response_header(response, "Allow", "GET, HEAD");
    return response;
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

static void answer_clients(struct stats_server *server, const struct rendering *rendering) {
    struct MHD_Response *response =
        make_response(rendering->route->content_type, rendering->text, rendering->length);
    server->rendered_bytes += rendering->length;
    for (u32 i = server->client_count; i-- > 0;)
        if (!offer_answer(server, &server->clients[i], response))
            evict_client(server, &server->clients[i]);
    if (response)
        MHD_destroy_response(response); // the connections have references of their own
    stats_server_run(server);
}

// After each rendering the server rests for as long as that took, so that clients cannot occupy a
// whole core.
static int on_timer(sd_event_source *timer, UNUSED uint64_t now_us, void *context) {
    struct stats_server *server = context;
    struct rendering *rendering = &server->rendering;
    if (server->phase != RENDERING) {
        server->phase = READY;
        render_next(server);
    } else if (!rendering->done) {
        loop_timer_set(timer, POLL_US);
    } else {
        end_rendering(rendering);
        server->phase = RESTING;
        loop_timer_set(timer, (monotonic_ns() - rendering->began_ns) / NS_PER_US);
        answer_clients(server, rendering);
    }
    return 0;
}

static enum MHD_Result answer_line(struct MHD_Connection *connection, u32 status,
                                   const char *line) {
    char *text;
    int length = asprintf(&text, "%s\n", line);
    struct MHD_Response *response =
        length < 0 ? NULL : make_response("text/plain", text, (size_t)length);
    if (!response)
        return MHD_NO;
    enum MHD_Result result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result on_head(void *context, struct MHD_Connection *connection, const char *path,
                               const char *method, UNUSED const char *version,
                               UNUSED const char *upload, UNUSED size_t *upload_bytes,
                               UNUSED void **request_state) {
    struct stats_server *server = context;
    struct client *client = find_client(server, connection);
    if (!client)
        return MHD_NO;
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        return answer_line(connection, MHD_HTTP_METHOD_NOT_ALLOWED,
                           "not allowed; there are GET and HEAD");
    if (strcmp(path, "/healthz") == 0) {
        struct error state;
        u32 status =
            health_describe(server->daemon, &state) ? MHD_HTTP_OK : MHD_HTTP_SERVICE_UNAVAILABLE;
        return answer_line(connection, status, state.text);
    }
    for (u32 i = 0; i < COUNT_OF(routes); i++) {
        if (strcmp(path, routes[i].path) != 0)
            continue;
        client->route = &routes[i];
        client->phase = CLIENT_QUEUED;
        MHD_suspend_connection(connection);
        render_next(server);
        return MHD_YES;
    }
    return answer_line(connection, MHD_HTTP_NOT_FOUND,
                       "not found; there are /metrics, /stats and /healthz");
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
static int on_connection(sd_event_source *source, int listener, UNUSED uint32_t events,
                         void *context) {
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

static int on_request(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                      void *server) {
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
    if (!server->http)
        return fail(error, "cannot start the HTTP server for the statistics");
    sd_event *loop = server->daemon->loop;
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
    server->phase = RESTING; // until the timer first fires
    server->timer = loop_timer_create(daemon->loop, on_timer, server, error);
    if (server->timer && listeners_open(&server->listeners, runtime_dir, error) &&
        start_http(server, error))
        return server;
    stats_server_stop(server);
    return NULL;
}

void stats_server_stop(struct stats_server *server) {
    if (!server)
        return;
    if (server->phase == RENDERING) {
        end_rendering(&server->rendering);
        free(server->rendering.text);
    }
    sd_event_source_disable_unref(server->timer);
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
