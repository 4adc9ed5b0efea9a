#include "daemon/base/control_protocol.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/base/memory.h"
#include "daemon/base/runtime_dir.h"
#include "daemon/base/words.h"

enum { TIMEOUT_S = 120 };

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

void control_refuse(int client, enum exit_status status, const char *message) {
    control_answer(client, status, WORDS(message));
    close(client);
}

static bool reach(int fd, const char *runtime_dir, struct error *error) {
    struct sockaddr_un address;
    if (!runtime_socket_address(runtime_dir, CONTROL_SOCKET, &address, error))
        return false;
    return connect(fd, (struct sockaddr *)&address, sizeof address) == 0 ||
           fail(error, "cannot reach %s: %s; %s", quoted(address.sun_path).text, strerror(errno),
                errno == EACCES ? "only the daemon's user and root may" : "is gpuwire running?");
}

static void set_timeout(int fd, time_t seconds) {
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){seconds}, sizeof(struct timeval));
}

// Reads the answer a byte at a time, to leave what follows the line in the socket.
static json_t *receive_answer(int fd, struct error *error) {
    struct vector line = {0};
    char byte = 0;
    errno = 0;
    set_timeout(fd, TIMEOUT_S);
    while (byte != '\n' && recv(fd, &byte, 1, 0) == 1)
        vector_append(&line, &byte, 1);
    bool late = errno == EAGAIN;
    set_timeout(fd, 0);
    json_t *answer = line.length ? json_loadb(line.data, line.length, 0, NULL) : NULL;
    vector_free(&line);
    if (!answer && late)
        fail(error, "the daemon has not answered in %d s", TIMEOUT_S);
    else if (!answer)
        fail(error, "the daemon hung up without an answer");
    return answer;
}

int control_await_answer(int connection) {
    struct error error;
    json_t *answer = receive_answer(connection, &error);
    int status = answer ? (int)json_integer_value(json_object_get(answer, "status"))
                        : report(&error, EXIT_RUNTIME);
    json_t *message;
    for (size_t i = 0; (message = json_array_get(json_object_get(answer, "messages"), i)); i++)
        if (json_is_string(message))
            log_info("%s", json_string_value(message));
    json_decref(answer);
    return status;
}

int control_ask(const char *runtime_dir, const json_t *request, int *connection) {
    struct error error;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0) {
        fail(&error, "cannot open a socket: %s", strerror(errno));
        return report(&error, EXIT_RUNTIME);
    }
    bool reached = reach(fd, runtime_dir, &error);
    if (reached && json_dumpfd(request, fd, JSON_COMPACT) == 0)
        send(fd, "\n", 1, MSG_NOSIGNAL);
    int status = reached ? control_await_answer(fd) : report(&error, EXIT_RUNTIME);
    if (connection && status == EXIT_OK)
        *connection = fd;
    else
        close(fd);
    return status;
}
