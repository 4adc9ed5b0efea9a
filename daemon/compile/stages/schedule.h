#pragma once

#include "daemon/compile/stage_type.h"

// Reads `forward`'s option, if it is there, and gives the pipeline a line to that port.
void schedule_compile(struct stage_build *build, u32 port);
