// The file that holds the mirror of the flow table (kernels/flow/mirror.h), so that it outlasts
// the daemon however that ends. docs/saved-state.md has the format.
#pragma once

#include "daemon/base/memory.h"
#include "kernels/flow/table.h"

struct mirror_header {
    char magic[16];
    u32 version;
    u32 bucket_count;
    u32 log_vectors;
    u32 unused;
    u64 secret[2];
    u32 port_ids[MAX_PORTS]; // see mirror_port_id; 0 for a port whose flows are not restored
};

// A cleared one is none.
struct mirror_file {
    struct region region;
    char *directory;   // NULL unless a file lies behind the region
    char *shared_path; // where that file is, if the directory has only a link to it
    bool published;
};

// Stands for a port in a later run, where the ports may be in another order.
u32 mirror_port_id(const char *name);

// Maps cleared memory for a mirror of the header's shape. It is not touched.
bool mirror_file_map(struct mirror_file *file, const struct mirror_header *header,
                     struct error *error);

// Writes the header. Unless `directory` is NULL, it first puts a new file behind the memory, which
// a GPU can pin if `pinnable`.
bool mirror_file_create(struct mirror_file *file, const struct mirror_header *header,
                        const char *directory, bool pinnable, struct error *error);

// Makes it the one that the next start finds.
bool mirror_file_publish(struct mirror_file *file, struct error *error);

// Maps what an earlier run has left, if anything. A file that cannot be read is set aside, with a
// warning.
void mirror_file_open(struct mirror_file *file, const char *directory);

// A file stays for the next start, unless it has been `replaced`. No worker may be running.
void mirror_file_close(struct mirror_file *file, bool replaced);

const struct mirror_header *mirror_file_header(const struct mirror_file *file);

// The parts of a mirror of that shape. `log_end` is not among them.
struct mirror mirror_file_parts(const struct mirror_file *file, const struct mirror_header *header);
