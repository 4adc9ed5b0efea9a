#include "daemon/engine/set_copies.h"

#include "daemon/engine/internal.h"
#include "daemon/sets/table.h"

enum { BUCKET_BYTES = SET_BUCKET_SLOTS * sizeof(u64) };

static struct set_table *table_of(const struct program *program, u32 index) {
    return (struct set_table *)program->sets[index];
}

// A smaller table is not freed, since a worker may be in the middle of a search there.
static bool make_room(struct backend *gpu, struct set_table *table, struct error *error) {
    struct set_copy *copy = &table->copy;
    if (!copy->head)
        copy->head = gpu->ops->reserve(gpu, sizeof *copy->head, error);
    if (!copy->head || copy->bucket_count == table->bucket_count)
        return copy->head;
    u64 *slots = gpu->ops->reserve(gpu, (size_t)table->bucket_count * BUCKET_BYTES, error);
    if (slots)
        *copy = (struct set_copy){.head = copy->head,
                                  .slots = slots,
                                  .bucket_count = table->bucket_count,
                                  .change_count = MOST_CHANGED_BUCKETS + 1};
    return slots;
}

static bool write_buckets(struct backend *gpu, const struct set_table *table, size_t first,
                          size_t count, struct error *error) {
    return gpu->ops->write(gpu, table->copy.slots + first * SET_BUCKET_SLOTS,
                           table->slots + first * SET_BUCKET_SLOTS, count * BUCKET_BYTES, error);
}

// Each write has landed before the next starts, so the head never leads to slots that have not.
static bool update(struct backend *gpu, struct set_table *table, struct error *error) {
    struct set_copy *copy = &table->copy;
    if (!make_room(gpu, table, error))
        return false;
    if (!copy->change_count)
        return true;
    bool whole = copy->change_count > MOST_CHANGED_BUCKETS;
    if (whole && !write_buckets(gpu, table, 0, table->bucket_count, error))
        return false;
    for (u32 i = 0; !whole && i < copy->change_count; i++)
        if (!write_buckets(gpu, table, copy->changed[i], 1, error))
            return false;
    struct set_head head = table->head;
    head.slots = (u64)copy->slots | (head.slots & SET_SIZE_MASK);
    if (!gpu->ops->write(gpu, copy->head, &head, sizeof head, error))
        return false;
    copy->change_count = 0;
    return true;
}

bool set_copies_load(struct backend *gpu, const struct program *program, struct program *on_gpu,
                     bool is_first, struct error *error) {
    for (u32 i = 0; i < MAX_SETS; i++) {
        struct set_table *table = table_of(program, i);
        if (table && is_first)
            table->copy = (struct set_copy){0};
        if (table && !(update(gpu, table, error) &&
                       gpu->ops->write(gpu, (void *)&on_gpu->sets[i],
                                       (const void *)&table->copy.head, sizeof(void *), error)))
            return false;
    }
    return true;
}

static bool update_all(struct backend *gpu, const struct program *program, struct error *error) {
    for (u32 i = 0; i < MAX_SETS; i++)
        if (program->sets[i] && !update(gpu, table_of(program, i), error))
            return false;
    return true;
}

bool engine_update_sets(struct engine *engine, struct error *error) {
    return !engine->gpu.count ||
           (update_all(&engine->gpu, engine->program, error) &&
            (!engine->switching || update_all(&engine->gpu, engine->next_program, error)));
}
