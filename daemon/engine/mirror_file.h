// The file that holds the mirror of the flow table (kernels/flow/mirror.h), so that the flows
// survive the daemon, even if it crashes. docs/saved-state.md has the format.
#pragma once

#include "daemon/base/memory.h"
#include "kernels/flow/table.h"

struct mirror_header {
    char magic[16];
    u32 version;
    u32 bucket_count;
    u32 log_vectors;
    u32 partial_count; // in each of the two tables of kernels/flow/partials.h; it may be 0
    u64 secret[2];
    u32 port_ids[MAX_PORTS]; // see mirror_port_id; 0 for a port whose flows are not restored
};

// A zeroed struct means that there is no mirror.
struct mirror_file {
    struct region region;
    char *directory;   // NULL unless a file backs the region
    char *shared_path; // where that file is, if the directory has only a link to it
    bool published;
};

// Identifies a port in a later run, where the ports may be in another order.
u32 mirror_port_id(const char *name);

// Maps zeroed memory for a mirror of the header's size, without touching it.
bool mirror_file_map(struct mirror_file *file, const struct mirror_header *header,
                     struct error *error);

// Writes the header. Unless `directory` is NULL, it first backs the memory with a new file, which a
// GPU can pin if `pinnable`.
bool mirror_file_create(struct mirror_file *file, const struct mirror_header *header,
                        const char *directory, bool pinnable, struct error *error);

// Renames the new file to the name that the next start looks for.
bool mirror_file_publish(struct mirror_file *file, struct error *error);

// Maps the file of an earlier run, if any. An unreadable file is set aside, with a warning.
void mirror_file_open(struct mirror_file *file, const char *directory);

// A file stays for the next start, unless it has been `replaced`. No worker may be running.
void mirror_file_close(struct mirror_file *file, bool replaced);

const struct mirror_header *mirror_file_header(const struct mirror_file *file);

// The entries for fragments, which those for ClientHellos follow.
struct saved_partial *mirror_file_partials(const struct mirror_file *file,
                                           const struct mirror_header *header);

// Locates the parts of a mirror with that header. It does not set `log_end`.
struct mirror mirror_file_parts(const struct mirror_file *file, const struct mirror_header *header);
