// What a daemon and the one that it starts in an upgrade say to each other. The two are of
// different releases, so this may only grow.
//
// The new one inherits descriptors, which a JSON object in $GPUWIRE_HANDOVER describes. One is a
// socket for messages, each of which is a letter and perhaps a text.
#pragma once

#include "daemon/base/log.h"
#include "daemon/ports/takeover.h"

#define HANDOVER_VARIABLE "GPUWIRE_HANDOVER"

// In their order.
enum handover_step {
    STEP_NONE = 0,          // the other side has gone, or says nothing
    STEP_FORKED = 'I',      // new: with the ID of the process in which it goes on
    STEP_PREPARED = 'P',    // new: it lacks only the queues and the state
    STEP_QUEUES_FREE = 'Q', // old: it has stopped its workers, and closed its AF_XDP sockets
    STEP_STATE_FREE = 'S',  // old: its saved flows are final, and its files and sockets closed
    STEP_READY = 'R',       // new: it runs
    STEP_DONE = 'D',        // old: the service manager has been told
    STEP_REFUSED = 'U',     // new, at any time: with the cause, which lies in the spec
    STEP_FAILED = 'F',      // new, at any time: with another cause
};

struct handover {
    int channel;     // -1 where a daemon takes its own ports back
    int runtime_dir; // with its lock
    bool on_gpu;
    struct error why; // that kind of device was chosen
    struct takeover takeover;
    struct passed_sockets sockets; // none where a daemon takes its own ports back
};

// Returns "VARIABLE=JSON", for the caller to free.
char *handover_encode(const struct handover *handover);
bool handover_decode(const char *json, struct handover *handover, struct error *error);

void handover_send(int channel, enum handover_step step, const char *text);
// `text` is set only if the message has one.
enum handover_step handover_receive(int channel, struct error *text);
