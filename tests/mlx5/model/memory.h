// Registered memory: MRs for packets and umems for rings.
#pragma once

#include "tests/mlx5/model/dma.h"
#include "tests/mlx5/model/object.h"

#include <sys/stat.h>

#pragma GCC visibility push(hidden)

struct region {
    struct object object;
    union {
        struct ibv_mr mr;
        struct mlx5dv_devx_umem umem;
    };
    struct place start;
    uint64_t length;
    bool writable;

    // MRs only.
    struct object *pd;
    uint64_t iova;
    bool is_dmabuf;
    struct stat dmabuf;
    uint64_t dmabuf_address;
};

// Where a ring or doorbell record of `user` lies, which must be within the umem and aligned.
struct place umem_place(struct object *user, uint32_t umem_id, uint64_t offset, uint64_t length,
                        unsigned alignment);

#pragma GCC visibility pop
