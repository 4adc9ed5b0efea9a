#include "lib/bpf.h"

#include <errno.h>
#include <linux/if_link.h>
#include <linux/membarrier.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// libbpf's warnings hold the verifier's log, which matters in a bug report but would bury a plain
// lack of privileges.
static int print_libbpf(enum libbpf_print_level level, const char *format, va_list arguments) {
    return level == LIBBPF_WARN && getenv("GPUWIRE_BPF_LOG") ? vfprintf(stderr, format, arguments)
                                                             : 0;
}

struct bpf_object *xdp_object_open(const char *bytes, u32 length, u32 queues, bool multi_buffer) {
    libbpf_set_print(print_libbpf);
    struct bpf_object *object = bpf_object__open_mem(bytes, length, NULL);
    if (object) { // these fail only for an object that has been loaded
        bpf_map__set_max_entries(bpf_object__find_map_by_name(object, "sockets"), queues);
        bpf_program__set_flags(bpf_object__next_program(object, NULL),
                               multi_buffer ? BPF_F_XDP_HAS_FRAGS : 0);
    }
    return object;
}

int xdp_object_program(const struct bpf_object *object) {
    return bpf_program__fd(bpf_object__next_program(object, NULL));
}

bool xdp_object_add_socket(const struct bpf_object *object, u32 queue, int socket,
                           struct error *error) {
    int sockets = bpf_object__find_map_fd_by_name(object, "sockets");
    return bpf_map_update_elem(sockets, &queue, &socket, BPF_ANY) == 0 ||
           fail(error, "cannot steer queue %u to its socket: %s", queue, strerror(errno));
}

static const char *load_remedy(int cause) {
    if (cause == EPERM)
        return "run as root, or with CAP_BPF and CAP_NET_ADMIN";
    if (cause == EACCES)
        return "this kernel's verifier refuses it, which CAP_PERFMON may cure; GPUWIRE_BPF_LOG=1 "
               "shows the details";
    return "it needs Linux 5.18, and GPUWIRE_BPF_LOG=1 shows the details";
}

bool fail_loading_xdp(struct error *error) {
    return fail(error, "cannot load the XDP program: %s; %s", strerror(errno), load_remedy(errno));
}

u32 xdp_generic_program(u32 interface_index) {
    u32 id = 0;
    bpf_xdp_query_id((int)interface_index, XDP_FLAGS_SKB_MODE, &id);
    return id;
}

const char *xdp_ip_keyword(u32 interface_index) {
    return xdp_generic_program(interface_index) ? "xdpgeneric" : "xdp";
}

// The barrier is an RCU grace period.
void xdp_await_runs(void) {
    syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL, 0, 0);
}
