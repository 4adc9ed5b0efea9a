// For LD_PRELOAD. Unmapping memif's rings takes a while, and longer off the main thread, as if a
// busy host had preempted the caller there.
#include <dlfcn.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int munmap(void *address, size_t bytes) {
    __typeof__(munmap) *real = dlsym(RTLD_NEXT, __func__);
    Dl_info caller;
    if (dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "net_memif"))
        usleep(gettid() == getpid() ? 30000 : 100000);
    return real(address, bytes);
}
