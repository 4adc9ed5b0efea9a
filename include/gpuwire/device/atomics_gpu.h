// The CUDA implementation of atomics.h.
#pragma once

// The constraint for an operand of each type, whose name is also its name in PTX.
#define GW_REGISTER_u32 "r"
#define GW_REGISTER_u64 "l"

// The compiler may move other accesses across a relaxed load.
#define GW_CLOBBERS_relaxed
#define GW_CLOBBERS_acquire : "memory"

#define GW_DEFINE_LOAD(name, type, order, scope)                   \
    GW_DEVICE gw_##type name(const gw_##type *word) {              \
        gw_##type value;                                           \
        asm volatile("ld." #order "." scope "." #type " %0, [%1];" \
                     : "=" GW_REGISTER_##type(value)               \
                     : "l"(word)GW_CLOBBERS_##order);              \
        return value;                                              \
    }

#define GW_DEFINE_STORE(name, type, scope)                                   \
    GW_DEVICE void name(gw_##type *word, gw_##type value) {                  \
        asm volatile("st.relaxed." scope "." #type " [%0], %1;" ::"l"(word), \
                     GW_REGISTER_##type(value)                               \
                     : "memory");                                            \
    }

#define GW_DEFINE_CAS(name, type)                                               \
    GW_DEVICE bool name(gw_##type *word, gw_##type expected, gw_##type value) { \
        return atomicCAS(gw_as_global(word), expected, value) == expected;      \
    }

// A one-sided release fence does not empty L1, and a one-sided acquire does not wait for stores.
#if __CUDA_ARCH__ >= 900 && (__CUDACC_VER_MAJOR__ > 12 || __CUDACC_VER_MINOR__ >= 8)
#define GW_FENCE(side, scope) asm volatile("fence." #side "." scope ";" ::: "memory")
#else
#define GW_FENCE(side, scope) asm volatile("fence.acq_rel." scope ";" ::: "memory")
#endif

// One store to a device's register, after all stores before it. `st.mmio` came with CUDA 12.2.
GW_DEVICE void gw_sys_ring_doorbell(gw_u64 *doorbell, gw_u64 value) {
    GW_FENCE(release, "sys");
#if __CUDACC_VER_MAJOR__ > 12 || __CUDACC_VER_MINOR__ >= 2
    asm volatile("st.mmio.relaxed.sys.global.u64 [%0], %1;" ::"l"(doorbell), "l"(value) : "memory");
#else
    asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(doorbell), "l"(value) : "memory");
#endif
}

GW_DEVICE gw_u64 gw_sys_load_u64(const gw_u64 *word) {
    return __ldcv(word);
}

GW_DEVICE struct gw_vec16 gw_sys_load_vec16(const void *address) {
    ulonglong2 words = __ldcv((const ulonglong2 *)address);
    return {.low = words.x, .high = words.y};
}

// These two load nothing, and return zeros, unless `wanted`. Unlike a load in a branch, several can
// be in flight at once.
GW_DEVICE struct gw_vec16 gw_sys_load_vec16_if(bool wanted, const void *address) {
    struct gw_vec16 vec16 = {0};
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %3, 0; @p ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2]; }"
        : "+l"(vec16.low), "+l"(vec16.high)
        : "l"(address), "r"((gw_u32)wanted));
    return vec16;
}

GW_DEVICE gw_u64 gw_sys_load_u64_if(bool wanted, const gw_u64 *word) {
    gw_u64 value = 0;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.relaxed.sys.global.u64 %0, [%1]; }"
                 : "+l"(value)
                 : "l"(word), "r"((gw_u32)wanted));
    return value;
}

GW_DEVICE void gw_sys_store_vec16(void *address, struct gw_vec16 vec16) {
    *(ulonglong2 *)address = make_ulonglong2(vec16.low, vec16.high);
}

// Two stores, usually to one sector. PCIe carries a lane's stores one by one, but those that
// neighbouring lanes make at once as one write. So two that are here together swap a store each.
GW_DEVICE void gw_sys_store_two(void *first_address, struct gw_vec16 first, void *second_address,
                                struct gw_vec16 second) {
    gw_u32 active = __activemask();
    if (!(active & active >> 1 & 0x55555555)) {
        gw_sys_store_vec16(first_address, first);
        gw_sys_store_vec16(second_address, second);
        return;
    }
    gw_u32 lane = threadIdx.x % 32;
    bool is_odd = lane % 2;
    gw_u32 other = active >> (lane ^ 1) & 1 ? lane ^ 1 : lane;
    gw_u64 address = __shfl_sync(active, (gw_u64)(is_odd ? first_address : second_address), other);
    struct gw_vec16 swapped = {__shfl_sync(active, is_odd ? first.low : second.low, other),
                               __shfl_sync(active, is_odd ? first.high : second.high, other)};
    gw_sys_store_vec16(is_odd ? (void *)address : first_address, is_odd ? swapped : first);
    gw_sys_store_vec16(is_odd ? second_address : (void *)address, is_odd ? second : swapped);
    __syncwarp(active);
}

// Each half is atomic, as in gw_sys_load_vec16_if, and so may be polled.
GW_DEVICE void gw_sys_store_pair(struct gw_vec16 *pair, struct gw_vec16 vec16) {
    asm volatile("st.relaxed.sys.v2.u64 [%0], {%1, %2};" ::"l"(pair), "l"(vec16.low),
                 "l"(vec16.high)
                 : "memory");
}

// Each bit of the word is a lock. A thread that fails must let its whole warp go on before it tries
// again, because the holder may be in the same warp.
GW_DEVICE bool gw_dev_try_lock(gw_u32 *locks, gw_u32 bit) {
    gw_u32 held;
    asm volatile("atom.acquire.gpu.global.or.b32 %0, [%1], %2;"
                 : "=r"(held)
                 : "l"(__cvta_generic_to_global(locks)), "r"(1U << bit)
                 : "memory");
    return !(held >> bit & 1);
}

GW_DEVICE void gw_dev_unlock(gw_u32 *locks, gw_u32 bit) {
    asm volatile("red.release.gpu.global.and.b32 [%0], %1;" ::"l"(__cvta_generic_to_global(locks)),
                 "r"(~(1U << bit))
                 : "memory");
}

GW_DEVICE void gw_dev_prefetch(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

// Starts a load from each 32-byte sector, whose result nobody uses.
GW_DEVICE void gw_dev_prefetch_to_l1(const gw_u8 *bytes, gw_u32 count) {
    enum { SECTOR_BYTES = 32, AT_ONCE = 8 };
    gw_u64 end = __cvta_generic_to_global(bytes) + count;
    GW_ROLLED
    for (gw_u64 at = (end - count) / SECTOR_BYTES * SECTOR_BYTES; at < end;
         at += AT_ONCE * SECTOR_BYTES) {
        gw_u32 words[AT_ONCE];
        GW_UNROLLED
        for (gw_u32 i = 0; i < AT_ONCE; i++)
            asm volatile("ld.ca.global.u32 %0, [%1];"
                         : "=r"(words[i])
                         : "l"(at + i * SECTOR_BYTES < end ? at + i * SECTOR_BYTES : at));
        gw_u32 all = 0;
        GW_UNROLLED
        for (gw_u32 i = 0; i < AT_ONCE; i++)
            all ^= words[i];
        if (all == 0x9e3779b1U) // or ptxas would drop the loads
            __nanosleep(0);
    }
}

// Each half is read atomically.
GW_DEVICE struct gw_vec16 gw_dev_load_vec16(const gw_u64 *words) {
    struct gw_vec16 vec16;
    asm volatile("ld.relaxed.gpu.v2.u64 {%0, %1}, [%2];"
                 : "=l"(vec16.low), "=l"(vec16.high)
                 : "l"(words));
    return vec16;
}

// Returns what the word held before.
GW_DEVICE gw_u32 gw_dev_atomic_add(gw_u32 *word, gw_u32 amount) {
    return atomicAdd(gw_as_global(word), amount);
}

GW_DEVICE gw_u64 gw_dev_atomic_add_u64(gw_u64 *word, gw_u64 amount) {
    return atomicAdd(gw_as_global(word), amount);
}
