// For LD_PRELOAD. A receive burst on the first queue of a DPDK device aborts the process.
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

const void *rte_eth_add_rx_callback(uint16_t port, uint16_t queue, void (*call)(void), void *data);

int rte_eth_dev_start(uint16_t port) {
    __typeof__(rte_eth_dev_start) *real = dlsym(RTLD_NEXT, __func__);
    return rte_eth_add_rx_callback(port, 0, abort, NULL) ? real(port) : -1;
}
