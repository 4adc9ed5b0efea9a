// What the library's XDP program and the daemon's have in common, in the programs and in loading.
#pragma once

#ifdef __bpf__

// With 0 entries, the loader sets the size.
#define DEFINE_MAP(name, kind, value_type, entries) \
    struct {                                        \
        __uint(type, BPF_MAP_TYPE_##kind);          \
        __uint(max_entries, entries);               \
        __type(key, u32);                           \
        __type(value, value_type);                  \
    } name SEC(".maps")

#else

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "lib/error.h"
#include "lib/short_names.h"

// Defines NAME and NAME_bytes as the compiled program at `path`.
#define EMBED_OBJECT(name, path)                                                 \
    extern const char(name)[] __attribute__((visibility("hidden")));             \
    extern const u32 name##_bytes __attribute__((visibility("hidden")));         \
    __asm__(".pushsection .rodata\n.balign 8\n" #name ": .incbin \"" path "\"\n" \
            "1: .balign 4\n" #name "_bytes: .long 1b - " #name "\n.popsection")

// Opens an object with one program, and a map of `sockets` for so many queues. Sets errno on
// failure.
struct bpf_object *xdp_object_open(const char *bytes, u32 length, u32 queues, bool multi_buffer);
int xdp_object_program(const struct bpf_object *object);
bool xdp_object_add_socket(const struct bpf_object *object, u32 queue, int socket,
                           struct error *error);

// Words errno after a failure to open or load.
bool fail_loading_xdp(struct error *error);

// The ID of the interface's program in generic mode, or 0.
u32 xdp_generic_program(u32 interface_index);

// What `ip link set` needs before "off" to remove the interface's program. With the wrong word it
// succeeds, and removes nothing.
const char *xdp_ip_keyword(u32 interface_index);

// Waits until every run of a program that has begun has ended.
void xdp_await_runs(void);

#endif
