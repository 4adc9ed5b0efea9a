// Appends pcapng blocks to a vector, in this machine's byte order and with nanosecond times.
#pragma once

#include "daemon/base/memory.h"
#include "daemon/pcapfile/frame.h"

u32 word_of_halves(u16 first, u16 second);

// `name` and `comment` may be NULL. Interfaces are numbered from 0 within their section.
void pcapng_add_section(struct vector *blocks);
void pcapng_add_interface(struct vector *blocks, u32 link_type, const char *name);
void pcapng_add_packet(struct vector *blocks, u32 interface, const struct frame *frame,
                       const char *comment);
