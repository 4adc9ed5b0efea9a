// For the failover tests: on a GPU, a frame of type 0x88b6 makes the kernel fault or stall.
#include <gpuwire/stage.h>

GW_FUNCTION void mishap_run(struct gw_call *call) {
    if (call->ethertype != 0x88b6 || call->lane != 0 || call->network >= call->length)
        return;
#ifdef __CUDACC__
    if (call->frame[call->network] == 'f')
        *(volatile uint32_t *)(uintptr_t)(16 * call->length) = 1;
    uint64_t began;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(began));
    for (uint64_t now = began; now - began < 4000000000;)
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
#endif
    gw_drop(call);
}

GW_STAGE(mishap, .state_bytes = 0);
