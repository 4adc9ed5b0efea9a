// The project's own names for the types, thread groups and atomics of gpuwire/device/, whose public
// names all have a prefix. It includes only the types, so that the XDP programs can use it too.
#pragma once

#include "gpuwire/device/types.h"

typedef gw_u8 u8;
typedef gw_u16 u16;
typedef gw_u32 u32;
typedef gw_u64 u64;

#define ASSERT_SPREAD_OVER_BANKS GW_ASSERT_SPREAD_OVER_BANKS
#define DEVICE GW_DEVICE
#define DEVICE_CALL GW_DEVICE_CALL
#define FOR_EACH_LANE GW_FOR_EACH_LANE
#define FOR_EACH_THREAD GW_FOR_EACH_THREAD
#define FOR_EACH_TILE GW_FOR_EACH_TILE
#define GLOBAL GW_GLOBAL
#define ROLLED GW_ROLLED
#define SHARED GW_SHARED

// What a SHARED pointer leads to, without the test for NULL that a conversion would add.
#ifdef __CUDACC__
#define DEREF(pointer) (*(pointer).operator->())
#else
#define DEREF(pointer) (*(pointer))
#endif

#define TILE_LOADS GW_TILE_LOADS
#define UNROLLED GW_UNROLLED
#define VEC16_BYTES GW_VEC16_BYTES
#define VECTORISED GW_VECTORISED
#define WARP_LANES GW_WARP_LANES
#define bit_count gw_bit_count
#define block_any gw_block_any
#define block_atomic_add gw_block_atomic_add
#define block_atomic_exchange gw_block_atomic_exchange
#define block_atomic_max gw_block_atomic_max
#define block_atomic_min gw_block_atomic_min
#define block_atomic_or gw_block_atomic_or
#define block_load gw_block_load
#define block_prefix_sum gw_block_prefix_sum
#define block_scratch gw_block_scratch
#define block_set_bit gw_block_set_bit
#define block_size gw_block_size
#define block_store gw_block_store
#define block_sync gw_block_sync
#define clock_steady_ns gw_clock_steady_ns
#define clock_tai_ns gw_clock_tai_ns
#define clock_wall_ns gw_clock_wall_ns
#define counter_add gw_counter_add
#define counter_add_alone gw_counter_add_alone
#define counter_read gw_counter_read
#define dev_acquire_fence gw_dev_acquire_fence
#define dev_acquire_u64 gw_dev_acquire_u64
#define dev_atomic_add gw_dev_atomic_add
#define dev_atomic_add_u64 gw_dev_atomic_add_u64
#define dev_cas gw_dev_cas
#define dev_cas_u64 gw_dev_cas_u64
#define dev_load gw_dev_load
#define dev_load_u64 gw_dev_load_u64
#define dev_load_vec16 gw_dev_load_vec16
#define dev_prefetch gw_dev_prefetch
#define dev_prefetch_to_l1 gw_dev_prefetch_to_l1
#define dev_release_fence gw_dev_release_fence
#define dev_store gw_dev_store
#define dev_store_u64 gw_dev_store_u64
#define dev_try_lock gw_dev_try_lock
#define dev_unlock gw_dev_unlock
#define highest_bit gw_highest_bit
#define lane_index gw_lane_index
#define lane_is_leader gw_lane_is_leader
#define lane_rank gw_lane_rank
#define lowest_bit gw_lowest_bit
#define max_u32 gw_max_u32
#define min_u32 gw_min_u32
#define posix_clock_ns gw_posix_clock_ns
#define shared_memory gw_shared_memory
#define sys_acquire gw_sys_acquire
#define sys_acquire_fence gw_sys_acquire_fence
#define sys_load gw_sys_load
#define sys_load_u64 gw_sys_load_u64
#define sys_load_u64_if gw_sys_load_u64_if
#define sys_load_vec16 gw_sys_load_vec16
#define sys_load_vec16_if gw_sys_load_vec16_if
#define sys_release_fence gw_sys_release_fence
#define sys_ring_doorbell gw_sys_ring_doorbell
#define sys_store gw_sys_store
#define sys_store_pair gw_sys_store_pair
#define sys_store_two gw_sys_store_two
#define sys_store_u64 gw_sys_store_u64
#define sys_store_vec16 gw_sys_store_vec16
#define thread_index gw_thread_index
#define thread_is_leader gw_thread_is_leader
#define tile gw_tile
#define tile_is_leader gw_tile_is_leader
#define tile_min gw_tile_min
#define tile_of_width gw_tile_of_width
#define tile_sum gw_tile_sum
#define tile_sync gw_tile_sync
#define tile_width_for gw_tile_width_for
#define vec16 gw_vec16
#define vec16_count gw_vec16_count
#define warp_ballot gw_warp_ballot
#define warp_count gw_warp_count
#define warp_inclusive_sum gw_warp_inclusive_sum
#define warp_index gw_warp_index
#define warp_match gw_warp_match
#define warp_min gw_warp_min
#define warp_or gw_warp_or
#define warp_pause gw_warp_pause
#define warp_shuffle gw_warp_shuffle
#define warp_sum gw_warp_sum
#define warp_sync gw_warp_sync
#define warp_tile_of_width gw_warp_tile_of_width
