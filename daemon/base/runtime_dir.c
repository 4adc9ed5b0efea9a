#include "daemon/base/runtime_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/base/words.h"

const char *runtime_dir_path(const char *option) {
    const char *from_systemd = getenv("RUNTIME_DIRECTORY");
    if (option)
        return option;
    return from_systemd && *from_systemd ? from_systemd : "/run/gpuwire";
}

bool runtime_socket_address(const char *directory, const char *name, struct sockaddr_un *address,
                            struct error *error) {
    *address = (struct sockaddr_un){AF_UNIX};
    int length = snprintf(address->sun_path, sizeof address->sun_path, "%s/%s", directory, name);
    return (size_t)length < sizeof address->sun_path ||
           fail(error,
                "the runtime directory %s is too long: a socket's path has at most %zu bytes",
                quoted(directory).text, sizeof address->sun_path - 1);
}

int runtime_dir_claim(const char *directory, struct error *error) {
    bool exists = mkdir(directory, 0755) == 0 || errno == EEXIST;
    int fd = exists ? open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (fd < 0) {
        fail(error, "cannot use the runtime directory %s: %s; name another with --runtime-dir",
             quoted(directory).text, strerror(errno));
    } else if (flock(fd, LOCK_EX | LOCK_NB) != 0) {
        fail(error, "another gpuwire is running in %s; give this one its own --runtime-dir",
             quoted(directory).text);
        close(fd);
        fd = -1;
    }
    return fd;
}

int runtime_socket_listen(const struct sockaddr_un *address, int type, mode_t mode,
                          struct error *error) {
    // bind() makes the file, which refuses clients until listen(). Scripts wait for the file and
    // then connect, so NAME.sock is made as NAME.new, and renamed once it listens.
    struct sockaddr_un unpublished = *address;
    memcpy(strrchr(unpublished.sun_path, '.'), ".new", sizeof ".new");
    unlink(unpublished.sun_path);
    int fd = socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && bind(fd, (const struct sockaddr *)&unpublished, sizeof unpublished) == 0 &&
        chmod(unpublished.sun_path, mode) == 0 && listen(fd, SOMAXCONN) == 0 &&
        rename(unpublished.sun_path, address->sun_path) == 0)
        return fd;
    fail(error, "cannot listen on %s: %s", quoted(address->sun_path).text, strerror(errno));
    unlink(unpublished.sun_path);
    if (fd >= 0)
        close(fd);
    return -1;
}
