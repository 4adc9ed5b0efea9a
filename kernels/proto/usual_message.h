// A whole message of the usual form, as the lanes of a warp have read it together.
#pragma once

#include "kernels/proto/protocols.h"

#if WARP_LANES > 1

// All lanes have the same, but for `name` and `value`.
struct usual_message {
    u32 kind;
    u32 length, body_length;
    struct fields fields;
    struct text name, value; // of the header on the lane's line; absent for the other lanes
    struct text sent_host;   // as it was sent, for notes
};

#endif
