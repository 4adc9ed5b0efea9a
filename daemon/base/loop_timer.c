#include "daemon/base/loop_timer.h"

#include <string.h>

// sd-event waits out a timer's accuracy even when it is due at once, which would idle a handler
// that has more to do.
enum { ACCURACY_US = 1 };

sd_event_source *loop_timer_create(sd_event *loop, sd_event_time_handler_t handler, void *context,
                                   struct error *error) {
    sd_event_source *timer = NULL;
    int status =
        sd_event_add_time_relative(loop, &timer, CLOCK_MONOTONIC, 0, ACCURACY_US, handler, context);
    if (status < 0)
        fail(error, "cannot set up the event loop: %s", strerror(-status));
    return timer;
}

void loop_timer_set(sd_event_source *timer, uint64_t delay_us) {
    sd_event_source_set_time_relative(timer, delay_us);
    sd_event_source_set_enabled(timer, SD_EVENT_ONESHOT);
}
