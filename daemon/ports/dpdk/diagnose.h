// What `gpuwire doctor` checks for a dpdk port.
#pragma once

#include "daemon/ports/driver.h"

void dpdk_diagnose(const struct port_spec *port, const struct port_needs *needs,
                   struct findings *out);
