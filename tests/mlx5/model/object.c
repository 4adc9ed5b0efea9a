#include "tests/mlx5/model/object.h"

struct object *objects[KINDS];

const char *const kind_names[KINDS] = {
    "device list", "context", "PD", "MR",  "umem", "UAR",       "transport domain", "TIS",
    "CQ",          "RQ",      "SQ", "RQT", "TIR",  "Q counter", "flow matcher",     "flow",
};

// Numbers fill their fields and differ between kinds and devices, so that a truncated, unswapped
// or mixed-up one names nothing.
static uint32_t next_number(enum kind kind, const struct object *context) {
    static uint32_t serial = 0x010200;
    if (kind != Q_COUNTER)
        return kind == MR ? 0x5a000000 | ++serial : ++serial;
    for (uint32_t number = 0xff; number > 0; number--)
        if (!object_find_number(kind, number, context))
            return number;
    fatal("out of Q counters");
}

void *object_create(enum kind kind, size_t size, struct object *context) {
    struct object *object = allocate(1, size);
    *object = (struct object){.kind = kind,
                              .number = next_number(kind, context),
                              .handle = object,
                              .next = objects[kind]};
    if (context) {
        object->context = object_needs(object, context);
        object->device = context->device;
    }
    objects[kind] = object;
    model.live_objects++;
    return object;
}

void *object_needs(struct object *object, void *needed) {
    object->needs = reallocarray(object->needs, object->need_count + 1, sizeof *object->needs);
    if (!object->needs)
        fatal("out of memory");
    object->needs[object->need_count++] = needed;
    ((struct object *)needed)->users++;
    return needed;
}

void *object_find(enum kind kind, const void *handle) {
    FOR_EACH_OBJECT (struct object, object, kind)
        if (object->handle == handle)
            return object;
    return NULL;
}

void *object_find_number(enum kind kind, uint32_t number, const struct object *context) {
    FOR_EACH_OBJECT (struct object, object, kind)
        if (object->number == number && object->context == context)
            return object;
    return NULL;
}

void *object_of(enum kind kind, const void *handle) {
    void *object = object_find(kind, handle);
    REQUIRE(object, 1, "%p is not a live %s", handle, kind_names[kind]);
    return object;
}

void *object_needs_number(struct object *object, enum kind kind, uint32_t number) {
    void *needed = object_find_number(kind, number, object->context);
    REQUIRE(needed, 1, "a new %s names %s %#x, which its context does not have",
            kind_names[object->kind], kind_names[kind], number);
    return object_needs(object, needed);
}

void object_destroy(struct object *object) {
    REQUIRE(object->users == 0, 1, "%s %#x is destroyed with %u references left",
            kind_names[object->kind], object->number, object->users);
    for (unsigned i = 0; i < object->need_count; i++)
        object->needs[i]->users--;
    struct object **link = &objects[object->kind];
    while (*link != object)
        link = &(*link)->next;
    *link = object->next;
    model.live_objects--;
    free(object->needs);
    free(object);
}
