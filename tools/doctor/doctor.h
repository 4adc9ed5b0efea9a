// Examines the machine for a spec, and changes nothing.
#pragma once

#include "daemon/config/spec.h"

// Prints the findings, and returns the exit status. Without a spec, it takes every Ethernet
// interface on PCI as a port.
int doctor_run(const struct spec *spec, struct device_request request, bool json);
