// Examines the machine for a spec, and changes nothing.
#pragma once

#include "daemon/config/spec.h"
#include "tools/doctor/findings.h"

// Without a spec, it takes every Ethernet interface on PCI as a port.
void doctor_examine(const struct spec *spec, struct device_request request,
                    struct findings *findings);
