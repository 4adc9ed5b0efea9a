#include "daemon/ports/dpdk/options.h"

#include <ctype.h>
#include <rte_pci.h>
#include <string.h>

#include "daemon/ports/driver.h"

// A frame lies in one mbuf, whose size is a 16-bit number.
enum { MOST_MTU = 64000 };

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

void dpdk_read(struct reader *reader, const struct node *node, const struct spec *spec,
               struct port_spec *port) {
    struct dpdk_options *options = port->options = arena_allocate(reader->arena, sizeof *options);
    const struct node *device = read_required(reader, node, "device", "a dpdk port");
    const char *text = read_text(reader, device, "device");
    if (!text)
        return;
    read_device(reader, device, text, options);
    read_eal_args(reader, node_get(node, "eal_args"), options);
    read_choice(reader, node, "memory", WORDS("host"), 0);
    if (port->mtu > MOST_MTU)
        reader_fail(reader, node_get(node, "mtu")->place,
                    "mtu cannot be '%u' on a dpdk port; allowed: up to %d", port->mtu, MOST_MTU);
    for (const struct port_spec *other = spec->ports; other < port; other++) {
        const struct dpdk_options *theirs = other->options;
        if (other->driver == &dpdk_driver && strcmp(theirs->name, options->name) == 0)
            reader_fail(reader, device->place, "port '%s' already has the device %s", other->name,
                        quoted(options->name).text);
    }
    port->summary = arena_format(reader->arena, "device %s", options->device);
}

bool dpdk_reads_file(const struct dpdk_options *options) {
    return strstr(options->device, ",rx_pcap=");
}
