// Times a device that refuses the frames on a send ring, and counts those that are discarded.
#pragma once

#include <stdatomic.h>

#include "gpuwire/device/types.h"

// The thread that serves the ring writes it, and the supervisor reads the atomic fields.
struct send_timer {
    u64 refused_since_ns; // 0 while the device takes frames
    atomic_bool stalled;  // it has timed out, and the device has taken no frame since
    _Atomic u64 lost_link_down, lost_stalled;
};

// The device has taken a frame; or its link is down, which is no stall.
void send_timer_reset(struct send_timer *timer);

// The device has taken none of the waiting frames. Returns whether it is stalled.
bool send_timer_note_refusal(struct send_timer *timer);

void send_timer_count_lost(struct send_timer *timer, u32 frames);
