#include "daemon/supervisor/stats_server.h"

#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/stats/snapshot.h"
#include "daemon/supervisor/runtime_dir.h"

enum { MAX_CLIENTS = 256, CLIENT_TIMEOUT_S = 10 };

struct stats_server {
    struct daemon *daemon;
    struct MHD_Daemon *http;
    struct sockaddr_un address;
};

static u32 serve_metrics(struct daemon *daemon, FILE *body) {
    struct snapshot snapshot = snapshot_take(daemon->spec, daemon->engine, &daemon->ports);
    snapshot_print_prometheus(&snapshot, body);
    snapshot_free(&snapshot);
    return MHD_HTTP_OK;
}

static u32 serve_stats(struct daemon *daemon, FILE *body) {
    struct snapshot snapshot = snapshot_take(daemon->spec, daemon->engine, &daemon->ports);
    json_t *stats = snapshot_json(&snapshot);
    json_dumpf(stats, body, JSON_INDENT(2));
    fputc('\n', body);
    json_decref(stats);
    snapshot_free(&snapshot);
    return MHD_HTTP_OK;
}

static u32 serve_health(struct daemon *daemon, FILE *body) {
    struct error error;
    bool healthy = engine_check(daemon->engine, &error);
    fprintf(body, "%s\n", healthy ? "ok" : error.text);
    return healthy ? MHD_HTTP_OK : MHD_HTTP_SERVICE_UNAVAILABLE;
}

static u32 serve_unknown(struct daemon *daemon, FILE *body) {
    (void)daemon;
    fputs("not found; there are /metrics, /stats and /healthz\n", body);
    return MHD_HTTP_NOT_FOUND;
}

static const struct route {
    const char *path;
    const char *content_type;
    u32 (*serve)(struct daemon *daemon, FILE *body);
} routes[] = {
    {"/metrics", "text/plain; version=0.0.4; charset=utf-8", serve_metrics},
    {"/stats", "application/json", serve_stats},
    {"/healthz", "text/plain", serve_health},
    {NULL, "text/plain", serve_unknown},
};

static enum MHD_Result answer(void *context, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_bytes, void **request_state) {
    (void)version;
    (void)upload;
    (void)upload_bytes;
    (void)request_state;
    struct stats_server *server = context;
    const struct route *route = routes;
    while (route->path && strcmp(route->path, path) != 0)
        route++;

    char *text = NULL;
    size_t length = 0;
    FILE *body = open_memstream(&text, &length);
    if (!body)
        return MHD_NO;
    bool reads = strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0;
    u32 status = reads ? route->serve(server->daemon, body) : MHD_HTTP_METHOD_NOT_ALLOWED;
    fclose(body);

    struct MHD_Response *response =
        MHD_create_response_from_buffer(length, text, MHD_RESPMEM_MUST_COPY);
    free(text);
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, "Content-Type", route->content_type);
    MHD_add_response_header(response, "Allow", "GET, HEAD");
    enum MHD_Result result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

struct stats_server *stats_server_start(struct daemon *daemon, const char *runtime_dir,
                                        struct error *error) {
    struct sockaddr_un address;
    if (!runtime_socket_address(runtime_dir, STATS_SOCKET, &address, error))
        return NULL;
    int listener = runtime_socket_listen(&address, 0666, error);
    if (listener < 0)
        return NULL;
    struct stats_server *server = allocate(1, sizeof *server);
    *server = (struct stats_server){daemon, .address = address};
    server->http =
        MHD_start_daemon(MHD_USE_EPOLL, 0, NULL, NULL, answer, server, MHD_OPTION_LISTEN_SOCKET,
                         listener, MHD_OPTION_CONNECTION_LIMIT, (unsigned)MAX_CLIENTS,
                         MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)CLIENT_TIMEOUT_S, MHD_OPTION_END);
    if (server->http)
        return server;
    fail(error, "cannot serve HTTP on %s", quoted(address.sun_path).text);
    stats_server_stop(server);
    return NULL;
}

void stats_server_stop(struct stats_server *server) {
    if (!server)
        return;
    if (server->http)
        MHD_stop_daemon(server->http);
    unlink(server->address.sun_path);
    free(server);
}

int stats_server_fd(const struct stats_server *server) {
    return MHD_get_daemon_info(server->http, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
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
