#include "daemon/ports/parking.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/if_link.h>
#include <string.h>
#include <unistd.h>

#include "gpuwire/raw.h"
#include "lib/bpf.h"
#include "lib/interface.h"
#include "lib/threads.h"

// Without CAP_SYS_ADMIN, all that can be learnt of an attached program is its ID. So this file has
// a struct bypass_record for each. Another format needs another name.
#define RECORDS "bypass"

struct bypass_record {
    u32 interface_index, program_id;
    u32 was_promiscuous;
};

struct parking parking_plan(const struct spec *spec) {
    struct parking parking = {.mode = spec->on_stop};
    for (u32 i = 0; parking.mode != STOP_DROP && i < spec->port_count; i++) {
        const struct port_spec *port = &spec->ports[i];
        int partner = spec_find_partner(spec, i);
        if (port->passive)
            continue;
        struct parked_port *parked = &parking.ports[parking.count++];
        snprintf(parked->interface, IFNAMSIZ, "%s", port->interface);
        if (partner >= 0 && port->forwards_to >> partner & 1)
            snprintf(parked->target, IFNAMSIZ, "%s", spec->ports[partner].interface);
    }
    return parking;
}

// Linux detaches a dead daemon's program a moment after the process has ended.
static bool await_vacancy(u32 index) {
    u64 deadline_ns = monotonic_ns() + NS_PER_S;
    while (gw_xdp_has_program(index)) {
        if (monotonic_ns() > deadline_ns) {
            errno = EBUSY;
            return false;
        }
        sleep_ns(NS_PER_MS);
    }
    return true;
}

// return bpf_redirect(target, 0);
static int load_redirect(u32 target) {
    const struct bpf_insn code[] = {
        {.code = BPF_ALU64 | BPF_MOV, .dst_reg = BPF_REG_1, .imm = (int)target},
        {.code = BPF_ALU64 | BPF_MOV, .dst_reg = BPF_REG_2},
        {.code = BPF_JMP | BPF_CALL, .imm = BPF_FUNC_redirect},
        {.code = BPF_JMP | BPF_EXIT}};
    return bpf_prog_load(BPF_PROG_TYPE_XDP, "gpuwire_bypass", "GPL", code, COUNT_OF(code), NULL);
}

// Generic XDP redirects between any two drivers, whereas native XDP needs the target's support.
static bool bypass(u32 index, const char *target_name, int records) {
    u32 target = if_nametoindex(target_name);
    int program = target && records >= 0 ? load_redirect(target) : -1;
    if (program < 0)
        return false;
    bool was_promiscuous = false;
    bool attached = bpf_xdp_attach((int)index, program,
                                   XDP_FLAGS_SKB_MODE | XDP_FLAGS_UPDATE_IF_NOEXIST, NULL) == 0;
    bool sound = attached && interface_set_flag(index, IFF_PROMISC, true, &was_promiscuous);
    close(program);
    struct bypass_record record = {index, xdp_generic_program(index), was_promiscuous};
    return attached && write(records, &record, sizeof record) == sizeof record && sound;
}

// An interface that keeps an XDP program is another daemon's, and is left alone.
static bool park(const struct parked_port *port, enum stop_mode mode, int records) {
    u32 index = if_nametoindex(port->interface);
    return index && await_vacancy(index) &&
           interface_set_flag(index, IFF_UP, mode == STOP_BYPASS, NULL) &&
           (mode != STOP_BYPASS || !*port->target || bypass(index, port->target, records));
}

bool parking_begin(const struct parking *parking, int runtime_dir, struct error *error) {
    int flags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC;
    int records = parking->mode == STOP_BYPASS ? openat(runtime_dir, RECORDS, flags, 0600) : -1;
    bool sound = true;
    for (u32 i = 0; i < parking->count; i++)
        if (!park(&parking->ports[i], parking->mode, records) && sound)
            sound = fail(error, "cannot apply on_stop to %s: %s", parking->ports[i].interface,
                         strerror(errno));
    if (records >= 0)
        close(records);
    return sound;
}

bool parking_has_bypass(const char *runtime_dir, u32 interface_index) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" RECORDS, runtime_dir);
    int records = open(path, O_RDONLY | O_CLOEXEC);
    if (records < 0)
        return false;
    bool found = false;
    for (struct bypass_record record; read(records, &record, sizeof record) == sizeof record;)
        found |= record.interface_index == interface_index &&
                 record.program_id == xdp_generic_program(interface_index);
    close(records);
    return found;
}

void parking_end(int runtime_dir) {
    int records = openat(runtime_dir, RECORDS, O_RDONLY | O_CLOEXEC);
    if (records < 0)
        return;
    bool all_removed = true;
    for (struct bypass_record record; read(records, &record, sizeof record) == sizeof record;) {
        u32 index = record.interface_index;
        if (xdp_generic_program(index) == record.program_id)
            all_removed &= bpf_xdp_detach((int)index, XDP_FLAGS_SKB_MODE, NULL) == 0 &&
                           interface_set_flag(index, IFF_PROMISC, record.was_promiscuous, NULL);
    }
    close(records);
    if (all_removed)
        unlinkat(runtime_dir, RECORDS, 0);
}
