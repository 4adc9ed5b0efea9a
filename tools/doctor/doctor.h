// Examines the machine for a spec, and changes nothing.
#pragma once

#include "daemon/base/findings.h"
#include "daemon/config/spec.h"

// Without a spec, it takes every Ethernet interface on PCI as a port.
void doctor_check(const struct spec *spec, struct device_request request,
                  struct findings *findings);
void findings_print(const struct findings *findings);
void findings_print_json(const struct findings *findings);
