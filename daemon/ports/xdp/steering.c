#include "daemon/ports/xdp/steering.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/if_link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// steer.bpf.c, compiled. The build says where it is.
extern const char steer_object[];
extern const u32 steer_object_bytes;
__asm__(".pushsection .rodata\n.balign 8\n"
        "steer_object: .incbin \"" STEER_OBJECT_PATH "\"\n"
        "1: .balign 4\nsteer_object_bytes: .long 1b - steer_object\n.popsection");

// libbpf's warnings hold the verifier's log, which matters in a bug report but would bury a plain
// lack of privileges.
static int print_libbpf(enum libbpf_print_level level, const char *format, va_list arguments) {
    return level == LIBBPF_WARN && getenv("GPUWIRE_BPF_LOG") ? vfprintf(stderr, format, arguments)
                                                             : 0;
}

static int map_fd(const struct steering *steering, const char *name) {
    return bpf_object__find_map_fd_by_name(steering->object, name);
}

bool steering_check_free(const struct interface *interface, struct error *error) {
    LIBBPF_OPTS(bpf_xdp_query_opts, query);
    if (bpf_xdp_query((int)interface->index, 0, &query) != 0 ||
        query.attach_mode == XDP_ATTACHED_NONE)
        return true;
    return fail(error,
                "%s already has an XDP program; stop the process that owns it, or run "
                "'ip link set %s xdp off'",
                interface->name, interface->name);
}

static struct steering_rules rules_of(const struct port *port) {
    const struct program *program = port->spec->program;
    const struct program_port *from = &program->ports[port->index];
    // To drop what is unmatched, the workers take it, so that they count it.
    struct steering_rules rules = {port->config->takes_all || port->config->drop_unmatched,
                                   from->pipeline_count};
    for (u32 i = 0; i < from->pipeline_count; i++)
        rules.matches[i] = program->pipelines[from->pipelines[i]].match;
    return rules;
}

static int upload_words(const struct steering *steering, const struct program *program, u32 count) {
    u32 *keys = allocate(count, sizeof *keys);
    for (u32 i = 0; i < count; i++)
        keys[i] = i;
    int status = bpf_map_update_batch(map_fd(steering, "words"), keys, program, &count, NULL);
    free(keys);
    return status;
}

bool steering_load(struct steering *steering, const struct port *port, struct error *error) {
    struct steering_rules rules = rules_of(port);
    u32 word_count = rules.take_all ? 1 : port->spec->steering_bytes / sizeof(u64);
    libbpf_set_print(print_libbpf);
    struct bpf_object *object = steering->object =
        bpf_object__open_mem(steer_object, steer_object_bytes, NULL);
    if (!object ||
        bpf_map__set_max_entries(bpf_object__find_map_by_name(object, "sockets"), port->queues) ||
        bpf_map__set_max_entries(bpf_object__find_map_by_name(object, "words"), word_count) ||
        bpf_object__load(object) || upload_words(steering, port->spec->program, word_count) ||
        bpf_map_update_elem(map_fd(steering, "rules"), &(u32){0}, &rules, BPF_ANY))
        return fail(error, "cannot load the XDP program: %s; %s", strerror(errno),
                    errno == EPERM
                        ? "run as root, or with CAP_BPF and CAP_NET_ADMIN"
                        : "it needs Linux 5.18, and GPUWIRE_BPF_LOG=1 shows the details");
    return true;
}

bool steering_add_socket(struct steering *steering, u32 queue, int socket, struct error *error) {
    return bpf_map_update_elem(map_fd(steering, "sockets"), &queue, &socket, BPF_ANY) == 0 ||
           fail(error, "cannot steer queue %u to its socket: %s", queue, strerror(errno));
}

static bool attach_in_mode(struct steering *steering, const struct interface *interface, u32 mode) {
    LIBBPF_OPTS(bpf_link_create_opts, options, .flags = mode);
    int program =
        bpf_program__fd(bpf_object__find_program_by_name(steering->object, "gpuwire_steer"));
    steering->link = bpf_link_create(program, (int)interface->index, BPF_XDP, &options);
    steering->attached = steering->link >= 0;
    steering->generic = mode == XDP_FLAGS_SKB_MODE;
    return steering->attached;
}

bool steering_attach(struct steering *steering, const struct interface *interface, bool native_only,
                     struct error *error) {
    return attach_in_mode(steering, interface, XDP_FLAGS_DRV_MODE) ||
           (!native_only && attach_in_mode(steering, interface, XDP_FLAGS_SKB_MODE)) ||
           fail(error, "cannot attach the XDP program to %s: %s", interface->name, strerror(errno));
}

void steering_detach(struct steering *steering) {
    if (steering->attached)
        close(steering->link);
    steering->attached = false;
}

void steering_unload(struct steering *steering) {
    steering_detach(steering);
    bpf_object__close(steering->object);
    steering->object = NULL;
}

u64 steering_count_of(const struct steering *steering, enum steering_counter counter) {
    int cpus = libbpf_num_possible_cpus();
    u64 *values = allocate(cpus > 0 ? (size_t)cpus : 0, sizeof *values);
    u64 total = 0;
    if (cpus > 0 && bpf_map_lookup_elem(map_fd(steering, "counters"), &(u32){counter}, values) == 0)
        for (int cpu = 0; cpu < cpus; cpu++)
            total += values[cpu];
    free(values);
    return total;
}
