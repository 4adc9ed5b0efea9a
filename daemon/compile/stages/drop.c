#include "daemon/compile/stage_type.h"

const struct stage_type drop_type = {.name = "drop",
                                     .help = "Drops the packet, and ends the pipeline.",
                                     .options = (const struct config_option[]){{0}},
                                     .decides = true};
