// What the readers of the two formats share.
#pragma once

#include "daemon/pcapfile/reader.h"

u32 capture_u16(const struct capture_reader *reader, const u8 *bytes);
u32 capture_u32(const struct capture_reader *reader, const u8 *bytes);

// Each of these sets `error` and returns CAPTURE_FAILED.
enum capture_result capture_cut_off(const struct capture_reader *reader, struct error *error);
enum capture_result capture_damaged(const struct capture_reader *reader, const char *how,
                                    struct error *error);
enum capture_result capture_too_long(const struct capture_reader *reader, u32 length,
                                     struct error *error);

// Completes a frame whose bytes, lengths and time are set.
enum capture_result capture_deliver(struct capture_reader *reader, struct frame *frame,
                                    u32 link_type, struct error *error);

enum capture_result pcapng_next(struct capture_reader *reader, struct frame *frame,
                                struct error *error);
