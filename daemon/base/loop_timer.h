// A one-shot timer in an sd-event loop.
#pragma once

#include <systemd/sd-event.h>

#include "lib/error.h"

// It first fires as soon as the loop runs. Returns NULL on failure.
sd_event_source *loop_timer_create(sd_event *loop, sd_event_time_handler_t handler, void *context,
                                   struct error *error);

void loop_timer_set(sd_event_source *timer, uint64_t delay_us);
