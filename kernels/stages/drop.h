#pragma once

#include "kernels/stages/stage.h"

DEVICE void drop_run(const struct stage_call *call) {
    if (team_leads(call->team))
        stage_drop(call, REASON_DROP_STAGE);
}
