// The users' own stages, compiled for the CPU. They see no name here but those that start with gw_.
#include "daemon/compile/stages/own_list.h"

#ifdef OWN_STAGES_PATH
#include OWN_STAGES_PATH
#else
#define GW_OWN_STAGES(each)
#endif

#define GW_EACH(name) {#name, &gw_stage_##name, name##_run},
const struct gw_own_stage gw_own_stages[] = {GW_OWN_STAGES(GW_EACH){NULL}};

_Static_assert(sizeof gw_own_stages / sizeof *gw_own_stages <= GW_MAX_OWN_STAGES + 1,
               "STAGES holds more than 32 stages");
