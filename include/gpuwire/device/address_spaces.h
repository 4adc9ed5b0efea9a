// Pointer members that say which memory they lead to. A GPU reads through a plain pointer with
// three times the instructions, and must assume that any store may have changed what it read.
//
// GW_SHARED points into the block's shared memory, and may be NULL. GW_GLOBAL points into global
// memory.
#pragma once

#include "gpuwire/device/types.h"

#ifdef __CUDACC__

// All of a block's dynamic shared memory.
extern __shared__ __align__(128) gw_u8 gw_shared_memory[];

// It holds the address within the shared window, which a load takes as it is. An offset from
// gw_shared_memory would cost a special register and four instructions wherever it is used.
template <typename T> struct gw_shared_pointer {
    gw_u32 address; // 0 stands for NULL, so no pointer may lead to the first byte

    gw_shared_pointer() = default;
    __device__ gw_shared_pointer(T *pointer)
        : address(pointer ? (gw_u32)__cvta_generic_to_shared(pointer) : 0) {
    }
    // The array cancels out. With __cvta_shared_to_generic, CUDA 13.0's optimiser never ends.
    __device__ T *operator->() const {
        gw_u32 start = (gw_u32)__cvta_generic_to_shared(gw_shared_memory);
        return (T *)(gw_shared_memory + (address - start));
    }
    __device__ operator T *() const {
        return address ? operator->() : nullptr;
    }
    __device__ explicit operator bool() const {
        return address;
    }
};

// The hint makes CUDA 12.0's optimiser crash on the workers' kernel. 12.8's takes it.
template <typename T> GW_DEVICE T *gw_as_global(T *pointer) {
#if !defined(__NVCC__) || __CUDACC_VER_MAJOR__ > 12 || __CUDACC_VER_MINOR__ >= 8
    __builtin_assume(__isGlobal(pointer));
#endif
    return pointer;
}

// It has a plain pointer's layout, so the host may fill it.
template <typename T> struct gw_global_pointer {
    T *pointer;

    gw_global_pointer() = default;
    __device__ gw_global_pointer(T *pointer) : pointer(pointer) {
    }
    __device__ T *operator->() const {
        return gw_as_global(pointer);
    }
    __device__ operator T *() const {
        return gw_as_global(pointer);
    }
};

#define GW_SHARED(type) gw_shared_pointer<type>
#define GW_GLOBAL(type) gw_global_pointer<type>

#else

#define gw_as_global(pointer) (pointer)
#define GW_SHARED(type) __typeof__(type) *
#define GW_GLOBAL(type) __typeof__(type) *

#endif
