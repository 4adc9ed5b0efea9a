// Reads pcap and pcapng in constant memory.
//
// libpcap cannot do this job: it refuses a pcapng file whose interfaces differ in link type or
// whose sections differ in byte order, and it shortens frames to the snap length in the file's
// header.
#pragma once

#include "daemon/base/memory.h"
#include "daemon/pcapfile/frame.h"
#include "daemon/pcapfile/input.h"

enum capture_result { CAPTURE_FRAME, CAPTURE_END, CAPTURE_FAILED };

struct capture_reader {
    const char *path;
    struct input *input;
    u64 frames;
    u32 link_type;     // of a pcap file; Ethernet for pcapng, where each frame has its own
    bool microseconds; // the file's timestamps are in microseconds

    bool begun, pcapng, swapped;
    size_t held_bytes;        // of the last frame returned, to skip on the next call
    struct vector interfaces; // of the current pcapng section
};

// See input_open. Call capture_close even after a failure.
bool capture_open(struct capture_reader *reader, const char *path, const atomic_bool *cancel,
                  struct error *error);
void capture_close(struct capture_reader *reader);

// Reads the file's header, which capture_next otherwise does when it is first called.
bool capture_begin(struct capture_reader *reader, struct error *error);

// The frame's bytes last until the next call.
enum capture_result capture_next(struct capture_reader *reader, struct frame *frame,
                                 struct error *error);
