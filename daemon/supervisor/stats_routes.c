#include "daemon/supervisor/stats_routes.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/stats/snapshot.h"
#include "daemon/supervisor/health.h"

static u32 serve_metrics(struct daemon *daemon, FILE *body) {
    struct snapshot snapshot = daemon_snapshot(daemon);
    snapshot_print_prometheus(&snapshot, body);
    snapshot_free(&snapshot);
    return MHD_HTTP_OK;
}

static u32 serve_stats(struct daemon *daemon, FILE *body) {
    struct snapshot snapshot = daemon_snapshot(daemon);
    json_t *stats = snapshot_json(&snapshot);
    json_dumpf(stats, body, JSON_INDENT(2));
    fputc('\n', body);
    json_decref(stats);
    snapshot_free(&snapshot);
    return MHD_HTTP_OK;
}

static u32 serve_health(struct daemon *daemon, FILE *body) {
    struct error words;
    bool healthy = health_describe(daemon, &words);
    fprintf(body, "%s\n", words.text);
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

enum MHD_Result stats_answer(void *daemon, struct MHD_Connection *connection, const char *path,
                             const char *method, const char *version, const char *upload,
                             size_t *upload_bytes, void **request_state) {
    (void)version;
    (void)upload;
    (void)upload_bytes;
    (void)request_state;
    const struct route *route = routes;
    while (route->path && strcmp(route->path, path) != 0)
        route++;

    char *text = NULL;
    size_t length = 0;
    FILE *body = open_memstream(&text, &length);
    if (!body)
        return MHD_NO;
    bool reads = strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0;
    u32 status = reads ? route->serve(daemon, body) : MHD_HTTP_METHOD_NOT_ALLOWED;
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
