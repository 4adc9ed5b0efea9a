// The files that mirror a table, so that it survives the daemon, even if that crashes. A function
// without a kind is for the flow table's (kernels/flow/mirror.h). docs/saved-state.md has the
// formats.
#pragma once

#include "daemon/base/memory.h"
#include "kernels/flow/table.h"

// Every kind of file starts with a header of this size, and that with this label.
enum { MIRROR_HEADER_BYTES = 4096 };

struct mirror_label {
    char magic[16];
    u32 version;
};

struct mirror_header {
    struct mirror_label label;
    u32 bucket_count;
    u32 log_vectors;
    u32 partial_count; // in each of the two tables of kernels/flow/partials.h; it may be 0
    u64 secret[2];
    u32 port_ids[MAX_PORTS]; // see mirror_port_id; 0 for a port whose flows are not restored
};

struct mirror_kind {
    const char *name; // of the file, and of what it holds
    struct mirror_label label;
    // Whether the header makes sense, and the region has all that it describes.
    bool (*is_whole)(struct region region);
};

// A zeroed struct means that there is no mirror.
struct mirror_file {
    const struct mirror_kind *kind;
    struct region region;
    char *directory;   // NULL unless a file backs the region
    char *shared_path; // where that file is, if the directory has only a link to it
    bool published;
    bool stays; // the directory is another engine's now, so mirror_file_close leaves it alone
};

// Identifies a port in a later run, where the ports may be in another order.
u32 mirror_port_id(const char *name);

// Maps zeroed memory for a mirror of the header's size, without touching it.
bool mirror_file_map(struct mirror_file *file, const struct mirror_header *header,
                     struct error *error);

// Unless `directory` is NULL, it backs the memory with a new file, which a GPU can pin if
// `pinnable`.
bool mirror_file_back(struct mirror_file *file, const char *directory, bool pinnable,
                      struct error *error);

// It adds the label.
void mirror_file_write_header(struct mirror_file *file, const struct mirror_header *header);

// Renames the new file to the name that the next start looks for.
bool mirror_file_publish(struct mirror_file *file, struct error *error);

// Maps the file of an earlier run, if any. An unreadable file is set aside, with a warning.
void mirror_file_open(struct mirror_file *file, const char *directory);
void mirror_file_open_kind(struct mirror_file *file, const struct mirror_kind *kind,
                           const char *directory);

// Makes the file of an earlier run this one's, to write to. Returns false if it cannot serve.
bool mirror_file_resume(struct mirror_file *file, const char *directory, bool pinnable);

void mirror_file_remove(const struct mirror_kind *kind, const char *directory);

// For a process that was killed before it published its file.
void mirror_file_remove_unpublished(const char *directory);

// A published file remains for the next start. No worker may be running.
void mirror_file_close(struct mirror_file *file);

const struct mirror_header *mirror_file_header(const struct mirror_file *file);

// The entries for fragments, which those for ClientHellos follow.
struct saved_partial *mirror_file_partials(const struct mirror_file *file,
                                           const struct mirror_header *header);

// Locates the parts of a mirror with that header. It does not set `log_end`.
struct mirror mirror_file_parts(const struct mirror_file *file, const struct mirror_header *header);
