#pragma once

#include "kernels/rules/stage.h"

DEVICE void drop_run(const struct stage_call *call) {
    if (tile_is_leader(call->tile))
        stage_drop(call, REASON_DROP_STAGE);
}
