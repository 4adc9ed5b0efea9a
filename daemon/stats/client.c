#include "daemon/stats/client.h"

#include <curl/curl.h>
#include <string.h>

#include "daemon/base/memory.h"
#include "daemon/base/runtime_dir.h"
#include "daemon/base/words.h"

static size_t collect(char *bytes, size_t size, size_t count, void *body) {
    vector_append(body, bytes, size * count);
    return size * count;
}

static bool fetch(const char *socket_path, struct vector *body, struct error *error) {
    CURL *curl = curl_easy_init();
    if (!curl)
        return fail(error, "cannot set up libcurl");
    curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, socket_path);
    curl_easy_setopt(curl, CURLOPT_URL, "http://localhost/stats");
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, 10L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, body);
    CURLcode status = curl_easy_perform(curl);
    long cause = 0;
    curl_easy_getinfo(curl, CURLINFO_OS_ERRNO, &cause);
    curl_easy_cleanup(curl);
    return status == CURLE_OK ||
           fail(error, "no answer on %s: %s; is gpuwire running, and with this --runtime-dir?",
                quoted(socket_path).text,
                cause ? strerror((int)cause) : curl_easy_strerror(status));
}

json_t *stats_fetch(const char *runtime_dir, struct error *error) {
    struct sockaddr_un address;
    struct vector body = {0};
    json_t *stats = NULL;
    if (runtime_socket_address(runtime_dir, STATS_SOCKET, &address, error) &&
        fetch(address.sun_path, &body, error)) {
        stats = json_loadb(body.data, body.length, 0, NULL);
        if (!stats)
            fail(error, "the answer on %s is not JSON", quoted(address.sun_path).text);
    }
    vector_free(&body);
    return stats;
}
