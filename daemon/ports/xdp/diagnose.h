// What `gpuwire doctor` checks for an xdp port.
#pragma once

#include "daemon/ports/driver.h"

void xdp_diagnose(const struct port_spec *port, const struct port_needs *needs,
                  struct findings *out);
