#include "daemon/engine/queue_map.h"

#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

void queue_map_init(struct queue_map *queue_map, u32 worker_count) {
    *queue_map = (struct queue_map){.worker_count = worker_count,
                                    .configs = allocate(worker_count, sizeof *queue_map->configs)};
    for (u32 worker = 0; worker < worker_count; worker++)
        for (u32 port = 0; port < MAX_PORTS; port++)
            queue_map->configs[worker].egress[port].mtu = NO_MTU;
}

void queue_map_free(struct queue_map *queue_map) {
    regions_unmap(&queue_map->owned);
    vector_free(&queue_map->shared);
    free(queue_map->configs);
    *queue_map = (struct queue_map){0};
}

void queue_map_own(struct queue_map *queue_map, struct region region) {
    vector_append(&queue_map->owned, &region, sizeof region);
    vector_append(&queue_map->shared, &region, sizeof region);
}

void *queue_map_map(struct queue_map *queue_map, size_t bytes, struct error *error) {
    struct region region;
    if (!region_map(&region, bytes, error))
        return NULL;
    queue_map_own(queue_map, region);
    return region.start;
}

void queue_map_share(struct queue_map *queue_map, void *start, size_t bytes) {
    size_t page = (size_t)getpagesize();
    size_t skew = (uintptr_t)start % page;
    struct region region = {.start = (char *)start - skew, .bytes = round_up(skew + bytes, page)};
    vector_append(&queue_map->shared, &region, sizeof region);
}

int queue_map_add_queue(struct queue_map *queue_map, u32 worker, const struct gw_raw_queue *queue,
                        struct error *error) {
    struct worker_config *config = &queue_map->configs[worker];
    if (config->queue_count == MAX_WORKER_QUEUES) {
        fail(error, "one worker would have more than %d queues; give the ports more equal 'queues'",
             MAX_WORKER_QUEUES);
        return -1;
    }
    config->queues[config->queue_count] = *queue;
    return (int)config->queue_count++;
}
