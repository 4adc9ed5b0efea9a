// For the tests of stages between filters: a request for /panel becomes one for /admin.
#include <gpuwire/stage.h>

enum { REWRITTEN_BYTES = 10 };
GW_CONSTANT uint8_t rewrite_from[] = "GET /panel", rewrite_to[] = "GET /admin";

GW_FUNCTION void rewrite_run(struct gw_call *call) {
    if (call->lane != 0 || call->payload_length < REWRITTEN_BYTES)
        return;
    for (uint32_t i = 0; i < REWRITTEN_BYTES; i++)
        if (call->frame[call->payload + i] != rewrite_from[i])
            return;
    memcpy(gw_edit(call, call->payload, REWRITTEN_BYTES), rewrite_to, REWRITTEN_BYTES);
}

GW_STAGE(rewrite, .state_bytes = 0);
