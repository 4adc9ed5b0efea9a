// One DPDK Ethernet device, from probing to closing.
#include <rte_dev.h>
#include <rte_errno.h>
#include <rte_flow.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "daemon/ports/dpdk/port.h"

static bool succeeded(int status, const char *action, struct error *error) {
    return status >= 0 || fail(error, "DPDK cannot %s: %s", action, rte_strerror(-status));
}

// Fails for a device that is not backed by a Linux interface.
static bool ask_interface(const struct ethdev *device, unsigned long call, struct ifreq *request) {
    int any_socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (any_socket < 0)
        return false;
    bool known = if_indextoname(device->info.if_index, request->ifr_name) &&
                 ioctl(any_socket, call, request) == 0;
    close(any_socket);
    return known;
}

// Some drivers, such as mlx4 and nfp, do not name a port after its device. Of several, the first is
// taken.
static bool find_port(const char *name, u16 *id) {
    if (rte_eth_dev_get_port_by_name(name, id) == 0)
        return true;
    struct rte_eth_dev_info info;
    for (*id = rte_eth_find_next(0); *id < RTE_MAX_ETHPORTS; *id = rte_eth_find_next(*id + 1))
        if (rte_eth_dev_info_get(*id, &info) == 0 && strcmp(rte_dev_name(info.device), name) == 0)
            return true;
    return false;
}

// The EAL has probed the PCI devices, unless they have been closed since. Virtual ones are probed
// here, so that a failure has a name.
bool ethdev_find(struct ethdev *device, const struct port *port, struct error *error) {
    const struct dpdk_options *options = port->config->options;
    bool probed = options->on_pci && find_port(options->name, &device->id);
    memif_remove_dead_socket(options);
    device->found =
        probed || (rte_dev_probe(options->device) == 0 && find_port(options->name, &device->id));
    if (!device->found && options->on_pci)
        return dpdk_fail_unclaimed(port, error);
    if (!device->found)
        return fail(error,
                    "DPDK cannot create the Ethernet device %s; check its arguments, and that its "
                    "librte-net package is installed",
                    quoted(options->device).text);
    if (!succeeded(rte_eth_dev_info_get(device->id, &device->info), "query the device", error))
        return false;
    // A PMD that is backed by a Linux interface sets IFF_PROMISC without saving the old value.
    struct ifreq request = {0};
    device->was_promiscuous =
        ask_interface(device, SIOCGIFFLAGS, &request) && request.ifr_flags & IFF_PROMISC;
    return true;
}

// A Toeplitz key that repeats every 16 bits hashes both directions of a flow alike.
static struct rte_eth_rss_conf symmetric_rss(const struct rte_eth_dev_info *info) {
    enum { USUAL_KEY_BYTES = 40 };
    static u8 key[UINT8_MAX];
    for (size_t i = 0; i < sizeof key; i++)
        key[i] = i % 2 ? 0x5a : 0x6d;
    return (struct rte_eth_rss_conf){
        .rss_key = key,
        .rss_key_len = info->hash_key_size ? info->hash_key_size : USUAL_KEY_BYTES,
        .rss_hf =
            info->flow_type_rss_offloads & (RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP),
    };
}

static u32 max_mtu(const struct rte_eth_dev_info *info) {
    return min_u32(info->max_mtu, info->max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN);
}

// An isolated device hands over only what a flow rule takes, and leaves the rest to Linux if it
// shares the NIC with it.
static void isolate(struct ethdev *device, const struct port *port) {
    device->isolated = rte_flow_isolate(device->id, true, &(struct rte_flow_error){0}) == 0;
    if (!device->isolated)
        log_info("port %s: %s cannot be limited to flow rules, so the engine sees all traffic",
                 port->config->name, device->info.driver_name);
}

// No offloads are asked for, so frames keep their tags and come in one piece.
bool ethdev_configure(struct ethdev *device, const struct port *port, struct error *error) {
    const struct dpdk_options *options = port->config->options;
    const struct rte_eth_dev_info *info = &device->info;
    if (!port_takes_everything(port->config))
        isolate(device, port);
    u32 max_queues = min_u32(info->max_rx_queues, info->max_tx_queues);
    if (port->queues > max_queues)
        return fail(error, "%s has %u queue%s, not %u; lower 'queues'%s", options->name, max_queues,
                    plural(max_queues), port->queues,
                    options->on_pci ? "" : ", or ask for more in the device's arguments");
    // Virtual devices such as memif claim 1500 bytes, but carry whatever their peer sends.
    if (options->on_pci && port->mtu > max_mtu(info))
        return fail(error, "%s carries an MTU of at most %u, not %u; lower 'mtu'", options->name,
                    max_mtu(info), port->mtu);

    struct rte_eth_conf conf = {.rxmode.mtu = min_u32(port->mtu, max_mtu(info))};
    if (port->queues > 1)
        device->rss = symmetric_rss(info);
    if (device->rss.rss_hf) {
        conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        conf.rx_adv_conf.rss_conf = device->rss;
    }
    return succeeded(rte_eth_dev_configure(device->id, port->queues, port->queues, &conf),
                     "configure the device", error);
}

// The rings go on the NIC's NUMA node if DPDK has memory there. It may have no hugepages on that
// node, and it knows only the nodes of the first RTE_MAX_LCORE CPUs.
bool ethdev_add_queue(struct ethdev *device, u16 queue, struct rte_mempool *pool,
                      struct error *error) {
    u16 id = device->id;
    u16 rx_slots = DEVICE_RX_SLOTS;
    u16 tx_slots = DEVICE_TX_SLOTS;
    int node = rte_eth_dev_socket_id(id);
    return succeeded(rte_eth_dev_adjust_nb_rx_tx_desc(id, &rx_slots, &tx_slots),
                     "size the device's rings", error) &&
           (rte_eth_rx_queue_setup(id, queue, rx_slots, node, NULL, pool) == 0 ||
            succeeded(rte_eth_rx_queue_setup(id, queue, rx_slots, SOCKET_ID_ANY, NULL, pool),
                      "set up a receive queue", error)) &&
           (rte_eth_tx_queue_setup(id, queue, tx_slots, node, NULL) == 0 ||
            succeeded(rte_eth_tx_queue_setup(id, queue, tx_slots, SOCKET_ID_ANY, NULL),
                      "set up a send queue", error));
}

static bool start(struct ethdev *device, struct error *error) {
    device->started = succeeded(rte_eth_dev_start(device->id), "start the device", error);
    return device->started;
}

static bool restart_without_rules(struct ethdev *device, struct error *error) {
    struct rte_flow_error cause;
    rte_flow_flush(device->id, &cause);
    rte_eth_dev_stop(device->id);
    device->started = false;
    device->isolated = rte_flow_isolate(device->id, false, &cause) != 0;
    if (device->isolated)
        return fail(error, "the device neither takes the flow rules nor does without them; set "
                           "'unmatched: drop' on the port");
    return start(device, error);
}

bool ethdev_start(struct ethdev *device, struct port *port, struct error *error) {
    if (!start(device, error) ||
        (device->isolated && !flows_install(device, port) && !restart_without_rules(device, error)))
        return false;
    int status = rte_eth_promiscuous_enable(device->id); // -ENOTSUP if it has no address filter
    device->undo_promiscuous = status == 0 && !device->was_promiscuous;
    if (status != -ENOTSUP && !succeeded(status, "make the device promiscuous", error))
        return false;
    struct ifreq request = {0};
    if (ask_interface(device, SIOCGIFMTU, &request))
        port_follow_interface(port, device->info.if_index, request.ifr_name, (u32)request.ifr_mtu);
    return true;
}

void ethdev_close(struct ethdev *device) {
    if (device->undo_promiscuous)
        rte_eth_promiscuous_disable(device->id);
    flows_remove(device);
    if (device->started)
        rte_eth_dev_stop(device->id);
    if (device->found)
        rte_eth_dev_close(device->id);
    if (device->info.device)
        eal_note_closed(device->info.device);
    *device = (struct ethdev){0};
}
