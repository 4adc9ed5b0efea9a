// What a send WQE may hold.
#include "tests/mlx5/model/sq.h"
#include "tests/mlx5/model/timing.h"
#include "tests/mlx5/model/wire.h"

enum { UNIT_BYTES = 16, L2_INLINE_BYTES = 18, WAIT_ON_TIME = 2, CYCLIC_SMALLER = 5 };

#define REQUIRE_OF_WQE(condition, rule, format, ...)                          \
    REQUIRE(condition, rule, "WQE %" PRIu64 " of SQ %#x " format, wqe->start, \
            sq->queue.object.number, __VA_ARGS__)

static void check_zero(const struct sq *sq, const struct wqe *wqe, const uint8_t *bytes,
                       unsigned first, unsigned last) {
    for (unsigned i = first; i <= last; i++)
        REQUIRE_OF_WQE(bytes[i] == 0, 5, "has %#x in reserved byte %u", bytes[i], i);
}

static void check_control(const struct sq *sq, const struct wqe *wqe, const uint8_t *bytes) {
    unsigned index = get_bytes(bytes + 1, 2);
    unsigned number = get_bytes(bytes + 4, 3);
    REQUIRE_OF_WQE(index == (uint16_t)wqe->start, 5, "has index %u", index);
    REQUIRE_OF_WQE(number == sq->queue.object.number, 5, "names SQ %#x", number);
    REQUIRE_OF_WQE(bytes[0] == (wqe->opcode == WQE_WAIT ? WAIT_ON_TIME : 0), 5,
                   "has opmod %#x with opcode %#x", bytes[0], wqe->opcode);
    REQUIRE_OF_WQE(wqe->units >= 1 && wqe->units <= 63, 5, "has ds %u", wqe->units);
    REQUIRE_OF_WQE(wqe->end <= sq->queue.posted, 5, "has ds %u, which runs past the record",
                   wqe->units);
    REQUIRE_OF_WQE(wqe->mode == CQE_ON_ERROR || wqe->mode == CQE_ON_FIRST_ERROR ||
                       wqe->mode == CQE_ALWAYS,
                   5, "has completion mode %#x", wqe->mode);
    check_zero(sq, wqe, bytes, 8, 10);
    check_zero(sq, wqe, bytes, 12, 15);
}

static void decode_wait(const struct sq *sq, struct wqe *wqe, const uint8_t *bytes) {
    const struct device *device = sq->queue.object.device;
    REQUIRE_OF_WQE(device->wait_on_time, 7, "is a WAIT, which %s cannot do", device->interface);
    REQUIRE_OF_WQE(wqe->units == 3, 5, "is a WAIT with ds %u", wqe->units);
    unsigned operation = get_bytes(bytes + 16, 4);
    REQUIRE_OF_WQE(operation == CYCLIC_SMALLER, 5, "waits with operation %#x", operation);
    check_zero(sq, wqe, bytes, 20, 31);
    wqe->wait_until = get_bytes(bytes + 32, 8);
    REQUIRE_OF_WQE(!sq->queue.real_time || (uint32_t)wqe->wait_until < NS_PER_SECOND, 5,
                   "waits for a time with %u nanoseconds", (uint32_t)wqe->wait_until);
    uint64_t mask = get_bytes(bytes + 40, 8);
    uint64_t right_mask = clock_wait_mask(device, sq->queue.real_time);
    REQUIRE_OF_WQE(mask == right_mask, 5, "waits with mask %#" PRIx64 ", not %#" PRIx64, mask,
                   right_mask);
}

// Returns the data segment, or NULL if the whole frame is inline.
static const uint8_t *decode_ethernet(const struct sq *sq, struct wqe *wqe, const uint8_t *bytes) {
    wqe->checksum_flags = bytes[20];
    wqe->inline_length = get_bytes(bytes + 28, 2);
    unsigned header_units = (30 + wqe->inline_length + UNIT_BYTES - 1) / UNIT_BYTES;
    bool all_inline = wqe->inline_length > 0 && wqe->units == header_units;
    REQUIRE_OF_WQE(wqe->inline_length <= L2_INLINE_BYTES &&
                       (all_inline || wqe->units == header_units + 1),
                   5, "has ds %u with %u inline bytes", wqe->units, wqe->inline_length);
    REQUIRE_OF_WQE((wqe->checksum_flags & 0x3f) == 0, 5, "has cs_flags %#x", wqe->checksum_flags);
    check_zero(sq, wqe, bytes, 16, 19);
    check_zero(sq, wqe, bytes, 21, wqe->inline_length ? 27 : 31);
    REQUIRE_OF_WQE(!sq->needs_inline || all_inline || wqe->inline_length == L2_INLINE_BYTES, 7,
                   "has %u inline bytes where 18 are required", wqe->inline_length);
    return all_inline ? NULL : bytes + header_units * UNIT_BYTES;
}

static void decode_send(struct sq *sq, struct wqe *wqe, const uint8_t *bytes) {
    struct device *device = sq->queue.object.device;
    const uint8_t *segment = decode_ethernet(sq, wqe, bytes);
    if (segment)
        buffer_hold(&wqe->buffer, TO_SEND, segment, &sq->queue.object, sq->queue.pd);
    wqe->length = wqe->inline_length + wqe->buffer.length;
    REQUIRE_OF_WQE(wqe->length >= 14 && wire_carries(device, wqe->length), 7,
                   "sends %u bytes, outside 14..%u", wqe->length, device->frame_limit);
    wqe->frame = allocate(2, wqe->length);
    memcpy(wqe->frame, bytes + 30, wqe->inline_length);
    dma_read(wqe->frame + wqe->inline_length, wqe->buffer.place, wqe->buffer.length);
}

void wqe_decode(struct sq *sq, struct wqe *wqe, const uint8_t *bytes) {
    enum { WQE_MULTI_PACKET = 0x29 };
    check_control(sq, wqe, bytes);
    if (wqe->opcode == WQE_SEND)
        decode_send(sq, wqe, bytes);
    else if (wqe->opcode == WQE_WAIT)
        decode_wait(sq, wqe, bytes);
    else
        REQUIRE_OF_WQE(wqe->opcode == WQE_NOP, wqe->opcode == WQE_MULTI_PACKET ? 7 : 5,
                       "has opcode %#x, which the device does not offer", wqe->opcode);
}

void wqe_release(struct wqe *wqe) {
    buffer_release(&wqe->buffer);
    free(wqe->frame);
    wqe->frame = NULL;
}
