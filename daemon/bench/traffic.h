// The frames that one queue offers, built beforehand and offered lap after lap.
#pragma once

#include "daemon/base/memory.h"
#include "daemon/bench/connections.h"
#include "daemon/capture/frame.h"

enum {
    TRAFFIC_SLOT_BYTES = 2048, // frames start on these boundaries, as in a NIC's buffers
    TRAFFIC_FRAMES = 32000,    // at most
    LEAST_FRAME_SIZE = 64,
    MOST_FRAME_SIZE = 9216,
};

// What every queue's traffic is made from: a frame size, or the start of a capture.
struct traffic_model {
    u32 frame_size;
    enum traffic_kind kind;
    struct vector frames; // of struct frame, whose bytes are in `arena`
    struct arena arena;
    bool needs_origins;
};

struct traffic {
    u8 *buffers;
    u32 count;
    struct plain_descriptor *descriptors;
    struct plain_origin *origins;
    u64 bytes;
    u64 requests; // and ClientHellos
};

bool traffic_model_load(struct traffic_model *model, const char *capture, struct error *error);
void traffic_model_free(struct traffic_model *model);

// The memory that one queue's buffers take.
size_t traffic_buffer_bytes(const struct traffic_model *model);

// Fills traffic->buffers. Generated connections differ between queues.
void traffic_build(struct traffic *traffic, const struct traffic_model *model, u32 queue, u32 port);
void traffic_free(struct traffic *traffic);
