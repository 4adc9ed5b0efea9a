// Makes it safe for a memif peer to come and go. DPDK's driver maps and frees the rings on the
// EAL's interrupt thread, and takes no lock against a thread that is in a burst or is closing the
// device.
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <rte_alarm.h>
#include <rte_interrupts.h>
#include <rte_kvargs.h>
#include <semaphore.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "daemon/ports/dpdk/port.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct vector guarded; // of struct relay *

static bool is_memif(const struct ethdev *device) {
    return device->info.driver_name && strcmp(device->info.driver_name, "net_memif") == 0;
}

// A live server refuses a datagram socket for its type, and so does not see the attempt.
static bool socket_file_is_dead(const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct stat status;
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    if (strcmp(address.sun_path, path) != 0 || lstat(path, &status) != 0 ||
        !S_ISSOCK(status.st_mode))
        return false;
    int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return false;
    bool is_dead =
        connect(probe, (struct sockaddr *)&address, sizeof address) != 0 && errno == ECONNREFUSED;
    close(probe);
    return is_dead;
}

static const char *argument_or(const struct rte_kvargs *list, const char *key, const char *usual) {
    const char *value = rte_kvargs_get(list, key);
    return value ? value : usual;
}

void memif_remove_dead_socket(const struct dpdk_options *options) {
    const char *arguments = strchr(options->device, ',');
    if (!arguments || strncmp(options->name, "net_memif", strlen("net_memif")) != 0)
        return;
    struct rte_kvargs *list = rte_kvargs_parse(arguments + 1, NULL);
    const char *path = argument_or(list, "socket", "/run/memif.sock");
    if (strcmp(argument_or(list, "role", "client"), "server") == 0 &&
        strcmp(argument_or(list, "socket-abstract", "yes"), "no") == 0 && socket_file_is_dead(path))
        unlink(path);
    rte_kvargs_free(list);
}

void memif_guard(const struct ethdev *device, struct relay *relay) {
    if (!is_memif(device))
        return;
    // A burst computes its ring's address before it checks for a peer, and so may use one that it
    // took from a region that was not yet mapped.
    relay->needs_link = true;
    pthread_mutex_lock(&lock);
    vector_append(&guarded, (const void *)&relay, sizeof(void *));
    pthread_mutex_unlock(&lock);
}

// This interposes on the EAL's function, because the driver has no callback for a disconnect. It
// calls this one after it has set the link down and before it frees the rings, which is
// where to wait for the bursts that are under way.
int rte_intr_callback_unregister(const struct rte_intr_handle *intr_handle, rte_intr_callback_fn cb,
                                 void *cb_arg) {
    __typeof__(rte_intr_callback_unregister) *in_eal = dlsym(RTLD_NEXT, __func__);
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < VECTOR_COUNT(&guarded, void *); i++)
        relay_synchronize(((struct relay **)guarded.data)[i]);
    pthread_mutex_unlock(&lock);
    return in_eal(intr_handle, cb, cb_arg);
}

struct closing {
    struct ports *ports;
    sem_t done;
};

static void close_devices(void *argument) {
    struct closing *closing = argument;
    FOR_EACH_PORT (port, closing->ports, &dpdk_driver) {
        struct ethdev *device = &((struct dpdk_port *)port->state)->device;
        if (is_memif(device))
            ethdev_close(device);
    }
    sem_post(&closing->done);
}

// An alarm runs on the interrupt thread, so no message of a peer is handled meanwhile. Other
// drivers cannot be closed there, since some wait for an interrupt as they stop.
void memif_close_all(struct ports *ports) {
    pthread_mutex_lock(&lock);
    vector_free(&guarded);
    pthread_mutex_unlock(&lock);
    bool any = false;
    FOR_EACH_PORT (port, ports, &dpdk_driver)
        any |= is_memif(&((struct dpdk_port *)port->state)->device);
    struct closing closing = {.ports = ports};
    sem_init(&closing.done, 0, 0);
    if (any && rte_eal_alarm_set(1, close_devices, &closing) == 0)
        while (sem_wait(&closing.done) != 0) // a signal interrupts it
            continue;
    sem_destroy(&closing.done);
}
