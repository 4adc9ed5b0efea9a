// Completion queues.
#pragma once

#include "tests/mlx5/model/command.h"
#include "tests/mlx5/model/dma.h"

#pragma GCC visibility push(hidden)

enum { CQE_BYTES = 64, LOG_LARGEST_CQ = 22, EVENT_QUEUE_NUMBER = 0x17 };
enum cqe_opcode {
    CQE_SENT = 0,
    CQE_RECEIVED = 2,
    CQE_SEND_ERROR = 13,
    CQE_RECEIVE_ERROR = 14,
    CQE_INVALID = 15
};
enum syndrome {
    NO_ERROR = 0,
    LENGTH_ERROR = 1,
    OPERATION_ERROR = 2,
    PROTECTION_ERROR = 4,
    FLUSHED = 5
};

struct cq {
    struct object object;
    struct place ring, record_place;
    uint64_t size;
    bool ignores_overrun;
    unsigned active_queues; // those out of RST
    uint8_t record[8];
    uint64_t reserved, produced;
    uint64_t consumed;   // according to the record
    uint64_t acted_upon; // according to the WQEs posted since, for when the record lags
    uint64_t full_since;
};

// Bytes that go with a CQE.
struct payload {
    struct place to;
    const uint8_t *bytes;
    size_t length;
};

struct object *cq_create(struct command *command, struct object *context);
void cq_check_record(struct cq *cq);

// Claims an entry for a later cq_write. False means try again; too long a wait breaks rule 9.
bool cq_reserve(struct cq *cq);

// Fills in the opcode and owner. `payload` may be NULL.
void cq_write(struct cq *cq, uint8_t *cqe, enum cqe_opcode opcode, const struct payload *payload);

#pragma GCC visibility pop
