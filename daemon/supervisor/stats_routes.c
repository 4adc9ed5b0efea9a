#include "daemon/supervisor/stats_routes.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/supervisor/health.h"

static bool print_stats(const struct snapshot *snapshot, FILE *out) {
    json_t *stats = snapshot_json(snapshot);
    bool ok = json_dumpf(stats, out, JSON_INDENT(2)) == 0 && fputc('\n', out) != EOF;
    json_decref(stats);
    return ok;
}

static u32 describe_health(const struct daemon *daemon, struct error *line) {
    return health_describe(daemon, line) ? MHD_HTTP_OK : MHD_HTTP_SERVICE_UNAVAILABLE;
}

static u32 refuse_path(const struct daemon *daemon, struct error *line) {
    (void)daemon;
    fail(line, "not found; there are /metrics, /stats and /healthz");
    return MHD_HTTP_NOT_FOUND;
}

static u32 refuse_method(const struct daemon *daemon, struct error *line) {
    (void)daemon;
    fail(line, "not allowed; there are GET and HEAD");
    return MHD_HTTP_METHOD_NOT_ALLOWED;
}

static const struct route routes[] = {
    {"/metrics", "text/plain; version=0.0.4; charset=utf-8", .print = snapshot_print_prometheus},
    {"/stats", "application/json", .print = print_stats},
    {"/healthz", "text/plain", .describe = describe_health},
    {NULL, "text/plain", .describe = refuse_path},
};

const struct route *route_find(const char *method, const char *path) {
    static const struct route other_method = {
        .path = NULL, .content_type = "text/plain", .describe = refuse_method};
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        return &other_method;
    const struct route *route = routes;
    while (route->path && strcmp(route->path, path) != 0)
        route++;
    return route;
}

struct MHD_Response *route_response(const struct route *route, char *text, size_t length) {
    struct MHD_Response *response =
        text ? MHD_create_response_from_buffer_with_free_callback(length, text, free) : NULL;
    if (!response) {
        free(text);
        return NULL;
    }
    MHD_add_response_header(response, "Content-Type", route->content_type);
    MHD_add_response_header(response, "Allow", "GET, HEAD");
    return response;
}

enum MHD_Result route_answer_at_once(const struct route *route, const struct daemon *daemon,
                                     struct MHD_Connection *connection) {
    struct error line;
    char *text;
    u32 status = route->describe(daemon, &line);
    int length = asprintf(&text, "%s\n", line.text);
    struct MHD_Response *response = length < 0 ? NULL : route_response(route, text, (size_t)length);
    if (!response)
        return MHD_NO;
    enum MHD_Result result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}
