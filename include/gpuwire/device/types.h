// The types and macros that let one source compile as C, as CUDA and, in part, as BPF.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#ifdef __has_feature
#if __has_feature(address_sanitizer)
#define CLANG_SANITIZES
#endif
#endif

// DEVICE marks data-plane code. DEVICE_CALL is never inlined, which keeps rare paths
// out of the hot loop's registers.
#if defined(__CUDACC__)
#define DEVICE static __device__ __forceinline__
#define DEVICE_CALL static __device__ __noinline__
#elif defined(__bpf__)
#define DEVICE static inline __attribute__((always_inline))
#define DEVICE_CALL __attribute__((noinline))
#elif defined(__SANITIZE_ADDRESS__) || defined(CLANG_SANITIZES) // inlined, it builds for minutes
#define DEVICE static inline
#define DEVICE_CALL static inline
#else
#define DEVICE static inline __attribute__((always_inline))
#define DEVICE_CALL static __attribute__((noinline, unused))
#endif

DEVICE u32 min_u32(u32 a, u32 b) {
    return a < b ? a : b;
}

DEVICE u32 max_u32(u32 a, u32 b) {
    return a > b ? a : b;
}
