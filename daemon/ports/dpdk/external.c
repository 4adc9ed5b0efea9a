// DPDK 22.11 still calls pools with pinned external buffers experimental.
#define ALLOW_EXPERIMENTAL_API

#include "daemon/ports/dpdk/external.h"

#include <limits.h>
#include <rte_dev.h>
#include <rte_errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/ports/dpdk/options.h"
#include "daemon/ports/driver.h"
#include "lib/gpu_memory.h"

bool external_check(const struct port *port, struct error *error) {
    const struct dpdk_options *options = port->config->options;
    char path[64];
    char target[PATH_MAX] = "";
    if (!options->on_pci)
        return true;
    snprintf(path, sizeof path, "/sys/bus/pci/devices/%s/driver", options->name);
    const char *driver =
        readlink(path, target, sizeof target - 1) > 0 ? basename(target) : "no driver";
    if (strcmp(driver, "mlx5_core") != 0)
        return fail(error,
                    "%s is bound to %s, but only a ConnectX under mlx5_core can receive into GPU "
                    "memory; set 'memory: host'",
                    options->name, driver);
    return port_check_gpu_memory(port, error);
}

size_t external_header_bytes(struct pool_shape shape, u32 pools) {
    enum { BYTES_EACH = 512 }; // the mbuf, its pool's header, and its place in the ring
    return (size_t)pools * shape.mbufs * BYTES_EACH;
}

bool external_create(struct external *external, struct pool_shape shape, u32 pools,
                     const struct device *device, struct queue_map *queue_map,
                     struct error *error) {
    struct region *frames = &external->frames;
    external->on_gpu = device->kind == DEVICE_GPU;
    external->shape = shape;
    external->slot_bytes = RTE_PKTMBUF_HEADROOM + shape.frame_bytes;
    size_t page = external->on_gpu ? GPU_PAGE_BYTES : (size_t)getpagesize();
    size_t bytes = round_up((size_t)pools * shape.mbufs * external->slot_bytes, page);
    if (!map_packet_memory(queue_map, external->on_gpu ? device : NULL, bytes, frames, error))
        return false;
    external->mbufs =
        (struct rte_mbuf **)allocate(frames->bytes / external->slot_bytes + 1, sizeof(void *));
    external->registered = rte_extmem_register(frames->start, frames->bytes, NULL, 0, page) == 0;
    return external->registered ||
           fail(error, "DPDK cannot register the packets' memory: %s", rte_strerror(rte_errno));
}

void external_free(struct external *external) {
    if (external->registered)
        rte_extmem_unregister(external->frames.start, external->frames.bytes);
    if (external->on_gpu)
        gpu_memory_free(&external->frames);
    free((void *)external->mbufs);
    *external = (struct external){0};
}

// The mlx5 driver registers the virtual address, and forgets it when the device is closed.
bool external_map(const struct external *external, const struct rte_eth_dev_info *device,
                  struct error *error) {
    struct region frames = external->frames;
    return rte_dev_dma_map(device->device, frames.start, (u64)frames.start, frames.bytes) == 0 ||
           fail(error,
                "the NIC cannot reach the packets' memory: %s; run 'modprobe nvidia-peermem', or "
                "set 'memory: host'",
                rte_strerror(rte_errno));
}

static void index_mbuf(struct rte_mempool *pool, void *context, void *object, unsigned index) {
    (void)pool;
    (void)index;
    struct external *external = context;
    struct rte_mbuf *mbuf = object;
    external->mbufs[((u64)mbuf->buf_addr - (u64)external->frames.start) / external->slot_bytes] =
        mbuf;
}

struct rte_mempool *external_add_pool(struct external *external, int node, struct region *frames,
                                      struct error *error) {
    char name[RTE_MEMPOOL_NAMESIZE];
    snprintf(name, sizeof name, "gpuwire_frames_%u", external->pool_count);
    frames->bytes = (size_t)external->shape.mbufs * external->slot_bytes;
    frames->start = (u8 *)external->frames.start + external->pool_count++ * frames->bytes;
    struct rte_pktmbuf_extmem memory = {frames->start, (u64)frames->start, frames->bytes,
                                        external->slot_bytes};
    struct rte_mempool *pool =
        rte_pktmbuf_pool_create_extbuf(name, external->shape.mbufs, RTE_MEMPOOL_CACHE_MAX_SIZE, 0,
                                       external->slot_bytes, node, &memory, 1);
    if (pool)
        rte_mempool_obj_iter(pool, index_mbuf, external);
    else
        fail(error, "cannot make a pool of %u mbufs: %s", external->shape.mbufs,
             rte_strerror(rte_errno));
    return pool;
}
