// Lays out the state that an engine's workers share: the flow table, its buffers and the rates.
#pragma once

#include "daemon/engine/device.h"

struct state_shape {
    u32 flows; // 0 for no table
    u32 source_buckets;
    u32 connections; // that their table is for, once a program needs it; see connections.h
    u64 secret[2];
    u64 own_state_bytes;
};

// The spec's `engine.flows`, or else the device's default.
u32 state_flow_capacity(const struct device *device, const struct program *program,
                        bool repeatable);

bool state_shape_of(const struct device *device, const struct program *program,
                    const struct queue_map *queue_map, struct state_shape *shape,
                    struct error *error);

u32 state_bucket_count(const struct state_shape *shape);

size_t state_bytes(const struct state_shape *shape);

// `memory` is zeroed, and has state_bytes bytes. It is not touched, so it may be a GPU's.
struct engine_state state_lay_out(const struct state_shape *shape, u8 *memory);
