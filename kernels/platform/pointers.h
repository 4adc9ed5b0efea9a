// Pointer members that say which memory they lead to. A GPU reads through a plain pointer with
// three times the instructions, and must assume that any store may have changed what it read.
//
// NEAR is the worker's own memory, and may be NULL. FAR is the device's.
#pragma once

#include "kernels/platform/types.h"

#ifdef __CUDACC__

// All of a block's dynamic shared memory.
extern __shared__ __align__(128) u8 near_memory[];

template <typename T> struct near_pointer {
    u32 offset; // no such pointer leads to the very start

    near_pointer() = default;
    // NOLINTNEXTLINE(clang-analyzer-security.PointerSub): every NEAR object lies in that array
    __device__ near_pointer(T *pointer) : offset(pointer ? (const u8 *)pointer - near_memory : 0) {
    }
    __device__ T *operator->() const {
        return (T *)(near_memory + offset);
    }
    __device__ operator T *() const {
        return offset ? operator->() : nullptr;
    }
    __device__ explicit operator bool() const {
        return offset;
    }
};

template <typename T> DEVICE T *as_far(T *pointer) {
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

// It has a plain pointer's layout, so the host may fill it.
template <typename T> struct far_pointer {
    T *pointer;

    far_pointer() = default;
    __device__ far_pointer(T *pointer) : pointer(pointer) {
    }
    __device__ T *operator->() const {
        return as_far(pointer);
    }
    __device__ operator T *() const {
        return as_far(pointer);
    }
};

#define NEAR(type) near_pointer<type>
#define FAR(type) far_pointer<type>

#else

#define NEAR(type) __typeof__(type) *
#define FAR(type) __typeof__(type) *

#endif
