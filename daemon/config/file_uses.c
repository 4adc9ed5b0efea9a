#include "daemon/config/file_uses.h"

#include "daemon/base/files.h"

bool file_uses_allow_writing(const struct file_use *uses, const char *path, struct error *error) {
    for (; uses; uses = uses->earlier)
        if (files_are_same(path, uses->path))
            return fail(error, "%s is %s, and writing would destroy it", quoted(path).text,
                        uses->role);
    return true;
}

static void note(struct reader *reader, const struct file_use **uses, const char *path,
                 const char *role, enum file_access access) {
    struct file_use *use = arena_allocate(reader->arena, sizeof *use);
    *use = (struct file_use){.path = path, .role = role, .access = access, .earlier = *uses};
    *uses = use;
}

static void refuse_overlap(struct reader *reader, struct place place, const char *path,
                           const struct file_use *uses) {
    struct error error;
    if (!file_uses_allow_writing(uses, path, &error))
        reader_fail(reader, place, "%s", error.text);
}

void reader_use_file(struct reader *reader, struct place place, const char *path, const char *role,
                     enum file_access access) {
    bool written = access != FILE_READ;
    refuse_overlap(reader, place, path, reader->outputs);
    if (written) {
        refuse_overlap(reader, place, path, reader->sources);
        refuse_overlap(reader, place, path, reader->inputs);
    }
    note(reader, written ? &reader->outputs : &reader->inputs, path, role, access);
}

void reader_use_source(struct reader *reader, struct place place, const char *path,
                       const char *role) {
    refuse_overlap(reader, place, path, reader->outputs);
    note(reader, &reader->sources, path, role, FILE_READ);
}
