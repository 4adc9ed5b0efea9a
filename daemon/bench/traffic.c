#include "daemon/bench/traffic.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/words.h"

#include "daemon/capture/reader.h"

static size_t slot_bytes(u32 length) {
    return round_up(max_u32(length, 1), TRAFFIC_SLOT_BYTES);
}

bool traffic_model_load(struct traffic_model *model, const char *capture, struct error *error) {
    enum { MOST_BYTES = TRAFFIC_FRAMES * TRAFFIC_SLOT_BYTES };
    struct capture_reader reader;
    struct frame frame;
    enum capture_result result = CAPTURE_FAILED;
    size_t bytes = 0;
    bool opened = capture_open(&reader, capture, NULL, error);
    while (opened && (result = capture_next(&reader, &frame, error)) == CAPTURE_FRAME) {
        bytes += slot_bytes(frame.length);
        if (bytes > MOST_BYTES) {
            log_warning("only the first %llu frames of the capture are used", reader.frames - 1);
            break;
        }
        frame.bytes =
            memcpy(arena_allocate(&model->arena, frame.length), frame.bytes, frame.length);
        vector_append(&model->frames, &frame, sizeof frame);
        model->needs_origins |=
            frame.origin.link.foreign || frame.origin.wire_length > frame.length;
    }
    capture_close(&reader);
    return result != CAPTURE_FAILED &&
           (model->frames.length || fail(error, "%s holds no packet", quoted(capture).text));
}

void traffic_model_free(struct traffic_model *model) {
    vector_free(&model->frames);
    arena_free(&model->arena);
}

// A short capture is repeated whole, as often as it fits.
static u32 frame_count(const struct traffic_model *model) {
    u32 captured = VECTOR_COUNT(&model->frames, struct frame);
    return captured ? TRAFFIC_FRAMES / captured * captured : TRAFFIC_FRAMES;
}

static const struct frame *captured_frame(const struct traffic_model *model, u32 i) {
    size_t captured = VECTOR_COUNT(&model->frames, struct frame);
    const struct frame *frames = model->frames.data;
    return frames && captured ? &frames[i % captured] : NULL;
}

static size_t slot_bytes_of(const struct traffic_model *model, u32 i) {
    const struct frame *frame = captured_frame(model, i);
    return slot_bytes(frame ? frame->length : model->frame_size);
}

size_t traffic_buffer_bytes(const struct traffic_model *model) {
    size_t bytes = 0;
    for (u32 i = 0; i < frame_count(model); i++)
        bytes += slot_bytes_of(model, i);
    return bytes;
}

// The connections take turns, each at a different step, so every batch holds the whole mix.
static u32 generate(struct traffic *traffic, u8 *buffer, const struct traffic_model *model,
                    u32 queue, u32 i) {
    enum { CONNECTIONS = TRAFFIC_FRAMES / ROUND_PACKETS };
    u32 connection = i % CONNECTIONS;
    u32 step = (i / CONNECTIONS + connection) % ROUND_PACKETS;
    traffic->requests += connection_starts_message(step);
    return connection_frame(buffer, model->kind, model->frame_size,
                            queue * CONNECTIONS + connection, step);
}

void traffic_build(struct traffic *traffic, const struct traffic_model *model, u32 queue,
                   u32 port) {
    traffic->count = frame_count(model);
    traffic->descriptors = allocate(traffic->count, sizeof *traffic->descriptors);
    traffic->origins = allocate(traffic->count, sizeof *traffic->origins);
    u8 *buffer = traffic->buffers;
    for (u32 i = 0; i < traffic->count; i++) {
        const struct frame *frame = captured_frame(model, i);
        u32 length = frame ? frame->length : generate(traffic, buffer, model, queue, i);
        if (frame) {
            memcpy(buffer, frame->bytes, length);
            traffic->origins[i] = frame->origin;
        }
        traffic->descriptors[i] = (struct plain_descriptor){(u64)buffer, length, port};
        traffic->bytes += length;
        buffer += slot_bytes_of(model, i);
    }
}

void traffic_free(struct traffic *traffic) {
    free(traffic->descriptors);
    free(traffic->origins);
}
