// Everything that a driver creates, and who depends on whom.
#pragma once

#include "tests/mlx5/model/model.h"

#pragma GCC visibility push(hidden)

enum kind {
    LIST,
    CONTEXT,
    PD,
    MR,
    UMEM,
    UAR,
    DOMAIN,
    TIS,
    CQ,
    RQ,
    SQ,
    RQT,
    TIR,
    Q_COUNTER,
    MATCHER,
    FLOW,
    KINDS
};

// The first member of each kind's own structure.
struct object {
    enum kind kind;
    uint32_t number;
    void *handle; // what the driver knows it by
    struct object *context;
    struct device *device;
    struct object *next;
    struct object **needs;
    unsigned need_count, users;
};

extern struct object *objects[KINDS];
extern const char *const kind_names[KINDS];

#define FOR_EACH_OBJECT(type, name, kind) \
    for (type *name = (type *)objects[kind]; name; name = (type *)((struct object *)name)->next)

// The handle starts as the object's own address. Lists and contexts have no `context`.
void *object_create(enum kind kind, size_t size, struct object *context);

// Keeps `needed` alive for as long as `object`, and returns it.
void *object_needs(struct object *object, void *needed);

// NULL if there is no such object.
void *object_find(enum kind kind, const void *handle);
void *object_find_number(enum kind kind, uint32_t number, const struct object *context);

// A missing object breaks rule 1.
void *object_of(enum kind kind, const void *handle);
void *object_needs_number(struct object *object, enum kind kind, uint32_t number);

void object_destroy(struct object *object);

#pragma GCC visibility pop
