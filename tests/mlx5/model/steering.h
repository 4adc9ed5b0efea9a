// Which receive queue a frame goes to: flow rules, then a TIR and perhaps its RSS table.
#pragma once

#include "tests/mlx5/model/command.h"
#include "tests/mlx5/model/packet.h"

#pragma GCC visibility push(hidden)

enum { LOG_LARGEST_RQT = 11, HASH_KEY_BYTES = 40 };

struct rqt {
    struct object object;
    unsigned size;
    struct rq *entries[];
};

struct tir {
    struct object object;
    struct object *domain;
    struct rq *rq; // or else the table
    struct rqt *table;
    uint8_t key[HASH_KEY_BYTES];
    uint8_t ip_version, protocol, hashed_fields;
    uint8_t self_loopback;
};

struct destination {
    struct rq *rq; // NULL leaves the frame to the kernel
    uint32_t tag, hash;
    uint8_t hash_type;
};

struct object *rqt_create(struct command *command, struct object *context);
struct object *tir_create(struct command *command, struct object *context);
struct destination tir_choose_queue(const struct tir *tir, const struct packet *packet);

struct destination steer(const struct device *device, const struct packet *packet);

// Whether a frame sent from this transport domain also comes back in.
bool loops_back(const struct device *device, const struct packet *packet,
                const struct object *domain);

int flow_destroy(struct ibv_flow *handle);

#pragma GCC visibility pop
