#include "daemon/engine/wiring.h"

#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

void wiring_init(struct wiring *wiring, u32 worker_count) {
    *wiring = (struct wiring){worker_count, allocate(worker_count, sizeof *wiring->plans)};
    for (u32 worker = 0; worker < worker_count; worker++)
        for (u32 port = 0; port < MAX_PORTS; port++)
            wiring->plans[worker].egress[port].mtu = NO_MTU;
}

void wiring_free(struct wiring *wiring) {
    regions_unmap(&wiring->owned);
    vector_free(&wiring->shared);
    free(wiring->plans);
    *wiring = (struct wiring){0};
}

void *wiring_map(struct wiring *wiring, size_t bytes, struct error *error) {
    struct region region;
    if (!region_map(&region, bytes, error))
        return NULL;
    vector_append(&wiring->owned, &region, sizeof region);
    vector_append(&wiring->shared, &region, sizeof region);
    return region.start;
}

void wiring_share(struct wiring *wiring, void *start, size_t bytes) {
    size_t page = (size_t)getpagesize();
    size_t skew = (uintptr_t)start % page;
    struct region region = {(char *)start - skew, round_up(skew + bytes, page)};
    vector_append(&wiring->shared, &region, sizeof region);
}

int wiring_add_queue(struct wiring *wiring, u32 worker, const struct queue *queue,
                     struct error *error) {
    struct worker_plan *plan = &wiring->plans[worker];
    if (plan->queue_count == MAX_WORKER_QUEUES) {
        fail(error, "one worker would have more than %d queues; give the ports more equal 'queues'",
             MAX_WORKER_QUEUES);
        return -1;
    }
    plan->queues[plan->queue_count] = *queue;
    return (int)plan->queue_count++;
}
