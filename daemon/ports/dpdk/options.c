#include "daemon/ports/dpdk/options.h"

#include <ctype.h>
#include <rte_pci.h>
#include <string.h>

#include "daemon/ports/driver.h"

// A frame lies in one mbuf, whose size is a 16-bit number.
enum { MAX_MTU = 64000 };

static void read_device(struct reader *reader, const struct node *node, const char *text,
                        struct dpdk_options *options) {
    int name_length = (int)strcspn(text, ",");
    struct rte_pci_addr address;
    options->name = arena_format(reader->arena, "%.*s", name_length, text);
    options->on_pci = rte_pci_addr_parse(options->name, &address) == 0;
    if (options->on_pci)
        options->name = arena_format(reader->arena, PCI_PRI_FMT, address.domain, address.bus,
                                     address.devid, address.function);
    else if (!isalpha((u8)text[0]) || !strchr(options->name, '_') || strpbrk(options->name, ":= "))
        reader_fail(reader, node->place,
                    "device cannot be %s; allowed: a PCI address such as 0000:3b:00.0, or a "
                    "virtual device such as 'net_af_packet0,iface=eth1'",
                    quoted(text).text);
    options->device = arena_format(reader->arena, "%s%s", options->name, text + name_length);
}

static void read_eal_args(struct reader *reader, const struct node *list,
                          struct dpdk_options *options) {
    options->eal_arg_count = read_list(reader, list, "eal_args");
    options->eal_args =
        (const char **)arena_allocate(reader->arena, options->eal_arg_count * sizeof(char *));
    for (u32 i = 0; i < options->eal_arg_count; i++)
        options->eal_args[i] = read_text(reader, list->items[i], "an item of eal_args");
}

// A virtual driver moves frames with the CPU, save net_null, which has none to move. A ConnectX's
// must be kept from copying them into its descriptors, or out of its multi-packet buffers.
static void read_memory(struct reader *reader, const struct node *node, const struct spec *spec,
                        struct dpdk_options *options) {
    options->gpu_memory = read_choice(reader, node, "memory", WORDS("host", "gpu"), 0);
    if (!options->gpu_memory)
        return;
    struct place place = node_get(node, "memory")->place;
    bool null = strncmp(options->name, "net_null", strlen("net_null")) == 0 &&
                !strstr(options->device, "copy=");
    if (!options->on_pci && !null)
        reader_fail(reader, place,
                    "memory cannot be 'gpu' with %s, whose driver touches frames from the CPU; "
                    "allowed: host",
                    options->name);
    if (spec->device.layout.kind == LAYOUT_CPU_RECEIVE)
        reader_fail(reader, place,
                    "memory cannot be 'gpu' in the layout cpu_receive, whose threads touch frames; "
                    "a dpdk port receives on the CPU in the other layouts too");
    if (options->on_pci)
        options->device = arena_format(
            reader->arena, "%s,txq_inline_max=0,txq_inline_mpw=0,mprq_en=0", options->device);
}

void dpdk_read(struct reader *reader, const struct node *node, const struct spec *spec,
               struct port_spec *port) {
    struct dpdk_options *options = port->options = arena_allocate(reader->arena, sizeof *options);
    const struct node *device = read_required(reader, node, "device", "a dpdk port");
    const char *text = read_text(reader, device, "device");
    if (!text)
        return;
    read_device(reader, device, text, options);
    read_eal_args(reader, node_get(node, "eal_args"), options);
    read_memory(reader, node, spec, options);
    if (port->mtu > MAX_MTU)
        reader_fail(reader, node_get(node, "mtu")->place,
                    "mtu cannot be '%u' on a dpdk port; allowed: up to %d", port->mtu, MAX_MTU);
    for (const struct port_spec *other = spec->ports; other < port; other++) {
        const struct dpdk_options *theirs = other->options;
        if (other->driver == &dpdk_driver && strcmp(theirs->name, options->name) == 0)
            reader_fail(reader, device->place, "port '%s' already has the device %s", other->name,
                        quoted(options->name).text);
        if (other->driver == &dpdk_driver && theirs->gpu_memory != options->gpu_memory)
            reader_fail(
                reader, node->place,
                "ports '%s' and '%s' differ in 'memory', but dpdk ports share their buffers",
                other->name, port->name);
    }
    port->summary = arena_format(reader->arena, "device %s%s", options->device,
                                 options->gpu_memory ? ", frames in the engine's memory" : "");
}

bool dpdk_reads_file(const struct dpdk_options *options) {
    return strstr(options->device, ",rx_pcap=");
}
