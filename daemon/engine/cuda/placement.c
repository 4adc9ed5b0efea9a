#include "daemon/engine/cuda/placement.h"

#include "daemon/engine/placement.h"
#include "kernels/abi/gpu_kernels.h"
#include "lib/cuda/calls.h"

// The size divides no GPC's, so the clusters come to overlap in every way.
enum { CLUSTER_BLOCKS = 5, CLUSTERS = 1000 };

static bool run_clusters(struct backend *backend, u8 *sms, struct error *error) {
    enum { BLOCKS = CLUSTERS * CLUSTER_BLOCKS };
    const char *task = "find the GPU's GPCs";
    u8 *found = backend->ops->reserve(backend, BLOCKS, error);
    cudaLaunchAttribute cluster = {.id = cudaLaunchAttributeClusterDimension,
                                   .val.clusterDim = {CLUSTER_BLOCKS, 1, 1}};
    cudaLaunchConfig_t launch = {.gridDim = {BLOCKS, 1, 1},
                                 .blockDim = {WORKER_THREADS, 1, 1},
                                 .attrs = &cluster,
                                 .numAttrs = 1};
    void *arguments[] = {(void *)&found};
    return found &&
           cuda_ok(cudaLaunchKernelExC(&launch, gpu_locate_kernel(), arguments), task, error) &&
           cuda_ok(cudaMemcpy(sms, found, BLOCKS, cudaMemcpyDeviceToHost), task, error);
}

// It is for a launch that takes most of the GPU: the blocks of a smaller one leave gaps anywhere,
// and beside another process's persistent kernel under MPS, a cluster might never find room. It
// pays only where most blocks are owners, and under the load of several queues. A lone packet takes
// about a microsecond longer for it.
static bool needs_placing(const struct backend *backend) {
    const struct reorder *reorder = &backend->configs[0].reorder;
    u32 sm_count = backend->device->all_multiprocessors;
    int has_clusters = 0;
    cudaDeviceGetAttribute(&has_clusters, cudaDevAttrClusterLaunch, (int)backend->device->number);
    bool has_mostly_owners = reorder->readers + reorder->owners == reorder->processors &&
                             reorder->owners > 2 * reorder->readers;
    return has_clusters && sm_count <= MOST_PLACED_SMS && backend->count >= sm_count * 3 / 4 &&
           has_mostly_owners && backend->queue_map->worker_count > 1;
}

bool placement_prepare(struct backend *backend, struct placement **placement, struct error *error) {
    const struct reorder *reorder = &backend->configs[0].reorder;
    u32 workers = backend->queue_map->worker_count;
    u8 sms[CLUSTERS * CLUSTER_BLOCKS];
    struct placement chosen = {
        .first = {0, reorder->readers * workers, reorder->processors * workers, backend->count}};
    *placement = NULL;
    if (!needs_placing(backend))
        return true;
    if (!run_clusters(backend, sms, error))
        return false;
    placement_choose(&chosen, sms, CLUSTERS, CLUSTER_BLOCKS, backend->device->all_multiprocessors);
    *placement = backend->ops->reserve(backend, sizeof chosen, error);
    return *placement && backend->ops->write(backend, *placement, &chosen, sizeof chosen, error);
}
