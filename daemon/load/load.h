// Turns a YAML file into a spec: parses it, has the drivers read their ports, and compiles it.
#pragma once

#include "daemon/config/spec.h"

// Both return NULL on failure. `path` locates list files and names the text in errors.
struct spec *spec_load(const char *path, struct error *error);
struct spec *spec_parse(const char *path, const char *text, size_t length, struct error *error);
