// The key `ports`: the options that all ports share, and the call to each port's driver.
#pragma once

#include "daemon/config/spec.h"

// These fill a struct port_spec.
extern const struct config_option port_options[];

void read_ports(const struct option_value *value);

// Gives the warnings that depend on the pipelines.
void warn_of_ports(struct reader *reader, const struct spec *spec);
