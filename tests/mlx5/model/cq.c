#include "tests/mlx5/model/cq.h"

#include "tests/mlx5/model/memory.h"
#include "tests/mlx5/model/timing.h"

enum { CQ_CONTEXT = 0x80, CQE_BODY = 60, COUNT_MASK = 0xffffff, PATIENCE_SECONDS = 3 };

static void check_starts_empty(struct cq *cq) {
    enum { PIECE = 256 };
    uint8_t cqes[PIECE][CQE_BYTES];
    dma_read(cq->record, cq->record_place, sizeof cq->record);
    for (uint64_t first = 0; first < cq->size; first += PIECE) {
        uint64_t count = smaller(PIECE, cq->size - first);
        dma_read(cqes, place_plus(cq->ring, first * CQE_BYTES), count * CQE_BYTES);
        dma_wait();
        for (uint64_t i = 0; i < count; i++)
            REQUIRE(cqes[i][63] >> 4 == CQE_INVALID, 2,
                    "entry %" PRIu64 " of a new CQ is not marked invalid: op_own is %#x", first + i,
                    cqes[i][63]);
    }
    REQUIRE(get_bytes(cq->record, 8) == 0, 2, "a new CQ has doorbell record %016" PRIx64,
            get_bytes(cq->record, 8));
}

static void take_memory(struct cq *cq, struct command *command) {
    take_within(command, 0x2e0, 1, "cq_umem_valid", 1, 1);
    take_within(command, CQ_CONTEXT + 0x6, 1, "dbr_umem_valid", 1, 1);
    take_within(command, CQ_CONTEXT + 0xc3, 5, "log_page_size", 0, 4);
    cq->ring = umem_place(&cq->object, take(command, 0x2c0, 32), take(command, 0x280, 64),
                          cq->size * CQE_BYTES, PAGE_BYTES);
    cq->record_place = umem_place(&cq->object, take(command, CQ_CONTEXT + 0x20, 32),
                                  take(command, CQ_CONTEXT + 0x1c0, 64), 8, 8);
    REQUIRE(cq->record_place.address - cq->ring.address >= cq->size * CQE_BYTES, 2,
            "a new CQ has its doorbell record inside its ring");
}

struct object *cq_create(struct command *command, struct object *context) {
    command_expect(command, "CREATE_CQ", 272, 16);
    struct cq *cq = object_create(CQ, sizeof *cq, context);
    unsigned log_size = take(command, CQ_CONTEXT + 0x63, 5);
    REQUIRE(log_size <= LOG_LARGEST_CQ, 2, "a new CQ has 2^%u entries", log_size);
    cq->size = UINT64_C(1) << log_size;
    cq->ignores_overrun = take(command, CQ_CONTEXT + 0xe, 1);
    take_object(command, CQ_CONTEXT + 0x68, UAR, &cq->object);
    take_within(command, CQ_CONTEXT + 0xb8, 8, "c_eqn", EVENT_QUEUE_NUMBER, EVENT_QUEUE_NUMBER);
    take_memory(cq, command);
    check_starts_empty(cq);
    return &cq->object;
}

void cq_check_record(struct cq *cq) {
    uint32_t count = get_bytes(cq->record, 4);
    REQUIRE(count <= COUNT_MASK && get_bytes(cq->record + 4, 4) == 0, 3,
            "CQ %#x has doorbell record %016" PRIx64 ", with bits outside the consumer count",
            cq->object.number, get_bytes(cq->record, 8));
    uint32_t step = (count - cq->consumed) & COUNT_MASK;
    REQUIRE(step <= cq->produced - cq->consumed, 3,
            "the consumer count of CQ %#x went from %" PRIu64 " to %u, %s the producer's %" PRIu64,
            cq->object.number, cq->consumed & COUNT_MASK, count,
            step > COUNT_MASK / 2 ? "backwards from" : "ahead of", cq->produced & COUNT_MASK);
    cq->consumed += step;
}

// Hardware would not wait, but the model cannot tell an unread CQE from a record that lags.
bool cq_reserve(struct cq *cq) {
    if (cq->reserved - cq->consumed < cq->size ||
        (cq->ignores_overrun && cq->reserved - cq->acted_upon < cq->size)) {
        cq->full_since = 0;
        cq->reserved++;
        return true;
    }
    uint64_t now = clock_ns(CLOCK_MONOTONIC);
    if (!cq->full_since)
        cq->full_since = now;
    REQUIRE(now - cq->full_since < PATIENCE_SECONDS * NS_PER_SECOND, 9,
            "CQ %#x of %" PRIu64 " entries would overwrite an unread CQE: %" PRIu64
            " written, %" PRIu64 " consumed",
            cq->object.number, cq->size, cq->produced, cq->consumed);
    return false;
}

void cq_write(struct cq *cq, uint8_t *cqe, enum cqe_opcode opcode, const struct payload *payload) {
    struct device *device = cq->object.device;
    struct place slot = place_plus(cq->ring, cq->produced % cq->size * CQE_BYTES);
    cqe[63] = opcode << 4 | (cq->produced / cq->size & 1);
    const struct payload steps[] = {
        payload ? *payload : (struct payload){.length = 0},
        {slot, cqe, CQE_BODY},
        {place_plus(slot, CQE_BODY), cqe + CQE_BODY, CQE_BYTES - CQE_BODY},
    };
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        const struct payload *step = &steps[device->pre_hopper ? COUNT_OF(steps) - 1 - i : i];
        delay_sometimes();
        dma_write(step->to, step->bytes, step->length);
    }
    if (++cq->produced > device->count.most_cqes)
        device->count.most_cqes = cq->produced;
}
