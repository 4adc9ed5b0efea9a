// For LD_PRELOAD. listen() takes a while to begin, as if a busy host had preempted the caller
// after bind().
#include <dlfcn.h>
#include <sys/socket.h>
#include <unistd.h>

int listen(int fd, int backlog) {
    __typeof__(listen) *real = dlsym(RTLD_NEXT, __func__);
    usleep(200000);
    return real(fd, backlog);
}
