#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/supervisor/control.h"
#include "daemon/supervisor/runtime_dir.h"

enum { PATIENCE_S = 120 };

static bool reach(int fd, const char *runtime_dir, struct error *error) {
    struct sockaddr_un address;
    if (!runtime_socket_address(runtime_dir, CONTROL_SOCKET, &address, error))
        return false;
    return connect(fd, (struct sockaddr *)&address, sizeof address) == 0 ||
           fail(error, "cannot reach %s: %s; %s", quoted(address.sun_path).text, strerror(errno),
                errno == EACCES ? "only the daemon's user and root may" : "is gpuwire running?");
}

static void set_patience(int fd, time_t seconds) {
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){seconds}, sizeof(struct timeval));
}

// A byte at a time, so that nothing after the line is taken.
static json_t *exchange(int fd, const json_t *request, struct error *error) {
    struct vector line = {0};
    char byte = 0;
    errno = 0;
    set_patience(fd, PATIENCE_S);
    if (json_dumpfd(request, fd, JSON_COMPACT) == 0)
        send(fd, "\n", 1, MSG_NOSIGNAL);
    while (byte != '\n' && recv(fd, &byte, 1, 0) == 1)
        vector_append(&line, &byte, 1);
    bool late = errno == EAGAIN;
    set_patience(fd, 0);
    json_t *answer = line.length ? json_loadb(line.data, line.length, 0, NULL) : NULL;
    vector_free(&line);
    if (!answer && late)
        fail(error, "the daemon has not answered in %d s", PATIENCE_S);
    else if (!answer)
        fail(error, "the daemon hung up without an answer");
    return answer;
}

int control_ask(const char *runtime_dir, const json_t *request, int *connection) {
    struct error error;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0) {
        fail(&error, "cannot open a socket: %s", strerror(errno));
        return report(&error, EXIT_RUNTIME);
    }
    json_t *answer = reach(fd, runtime_dir, &error) ? exchange(fd, request, &error) : NULL;
    int status = answer ? (int)json_integer_value(json_object_get(answer, "status"))
                        : report(&error, EXIT_RUNTIME);
    size_t i;
    json_t *message;
    json_array_foreach(json_object_get(answer, "messages"), i, message) if (json_is_string(message))
        log_info("%s", json_string_value(message));
    json_decref(answer);
    if (connection && status == EXIT_OK)
        *connection = fd;
    else
        close(fd);
    return status;
}
