// Writes pcap, or pcapng if the name ends so. Frames keep their link type.
#pragma once

#include "daemon/base/memory.h"
#include "daemon/base/output.h"
#include "daemon/pcapfile/frame.h"

struct capture_writer {
    struct output output;
    bool pcapng;
    bool microseconds;        // for pcap; set it before the first frame
    u32 empty_link_type;      // for a file without frames
    struct vector link_types; // of u32: those described so far
    struct vector blocks;     // working space
};

bool capture_create(struct capture_writer *writer, const char *path, struct error *error);
bool capture_write(struct capture_writer *writer, const struct frame *frame, struct error *error);

// Does nothing to a writer that is cleared or whose creation failed.
bool capture_finish(struct capture_writer *writer, struct error *error);

// These append pcapng blocks to a vector, in this machine's byte order and with nanosecond times.
// `name` and `comment` may be NULL. Interfaces are numbered from 0 within their section.
void pcapng_add_section(struct vector *blocks);
void pcapng_add_interface(struct vector *blocks, u32 link_type, const char *name);
void pcapng_add_packet(struct vector *blocks, u32 interface, const struct frame *frame,
                       const char *comment);
