// The users' own stages, compiled for the GPU. They come after all of the data plane and in a
// namespace, so that neither their macros nor their names can clash with the data plane's.
#pragma once

#include "kernels/stages/own.h"

namespace own_stages {

#include OWN_STAGES_PATH

#define GW_EACH(name) gw_index_##name,
enum { GW_OWN_STAGES(GW_EACH) };
#undef GW_EACH

} // namespace own_stages

static __device__ __forceinline__ void own_dispatch(u32 index, struct gw_call *call) {
#define GW_EACH(name)                         \
    if (index == own_stages::gw_index_##name) \
        own_stages::name##_run(call);
    GW_OWN_STAGES(GW_EACH)
#undef GW_EACH
}
