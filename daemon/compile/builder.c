#include "daemon/compile/builder.h"

#include <stdint.h>
#include <string.h>

u32 builder_add(struct builder *builder, const void *data, size_t bytes) {
    size_t offset = builder->bytes.length;
    if (offset + round_up(bytes, sizeof(u64)) > UINT32_MAX) {
        reader_fail(builder->reader,
                    (struct place){.file = builder->spec->path, .line = 1, .column = 1},
                    "the compiled lists exceed 4 GiB");
        builder->reader->past_limit = true;
        return 0;
    }
    void *space = vector_extend(&builder->bytes, round_up(bytes, sizeof(u64)));
    if (data)
        memcpy(space, data, bytes);
    return (u32)offset;
}

struct table builder_add_table(struct builder *builder, struct vector *items, size_t item_bytes) {
    struct table table = {.offset = builder_add(builder, items->data, items->length),
                          .count = items->length / item_bytes};
    vector_free(items);
    return table;
}

struct table builder_add_text(struct builder *builder, const char *text) {
    return (struct table){.offset = builder_add(builder, text, strlen(text)),
                          .count = strlen(text)};
}

u32 builder_add_counter(struct builder *builder, struct sample name) {
    vector_append(&builder->counters, &name, sizeof name);
    return (u32)VECTOR_COUNT(&builder->counters, struct sample) - 1;
}
