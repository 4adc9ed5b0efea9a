
#include "daemon/compile/stages/own.h"

enum { STATE_ALIGNMENT = 256, MIN_SPARE_BYTES = 16 << 20 };

void own_state_place(struct program *program, struct own_table *table) {
    table->state_offset = program->own_state_used;
    program->own_state_used += round_up(table->state_bytes, STATE_ALIGNMENT);
}

void own_state_reserve(struct program *program) {
    u64 used = program->own_state_used;
    if (gw_own_stages[0].name)
        program->own_state_bytes = used + (used > MIN_SPARE_BYTES ? used : MIN_SPARE_BYTES);
}

// NULL for a built-in stage.
static struct own_table *table_of(const struct spec *spec, u32 pipeline, u32 index) {
    const struct program *program = spec->program;
    const struct stage *stage =
        PROGRAM_AT(program, struct stage, program->pipelines[pipeline].stages.offset) + index;
    if (stage->kind < STAGE_KIND_COUNT)
        return NULL;
    return (struct own_table *)PROGRAM_AT(program, struct own_table, stage->options);
}

static const struct own_table *find_table(const struct spec *spec, const char *pipeline,
                                          const char *label) {
    for (u32 p = 0; p < spec->pipeline_count; p++)
        for (u32 i = 0; i < spec->program->pipelines[p].stages.count; i++)
            if (strcmp(spec->pipelines[p].name, pipeline) == 0 &&
                strcmp(spec->pipelines[p].stages[i].label, label) == 0)
                return table_of(spec, p, i);
    return NULL;
}

bool own_state_inherit(struct spec *next, const struct spec *running, struct error *error) {
    struct program *program = next->program;
    program->own_state_used = running->program->own_state_used;
    program->own_state_bytes = running->program->own_state_bytes;
    for (u32 p = 0; p < next->pipeline_count; p++) {
        const struct pipeline_names *names = &next->pipelines[p];
        for (u32 i = 0; i < program->pipelines[p].stages.count; i++) {
            struct own_table *table = table_of(next, p, i);
            if (!table)
                continue;
            const struct own_table *old = find_table(running, names->name, names->stages[i].label);
            if (old)
                table->state_offset = old->state_offset;
            else
                own_state_place(program, table);
            if (program->own_state_used > program->own_state_bytes)
                return fail(error,
                            "no room is left for the state of %s in pipeline '%s'; adding that "
                            "stage takes a restart",
                            names->stages[i].label, names->name);
        }
    }
    return true;
}
