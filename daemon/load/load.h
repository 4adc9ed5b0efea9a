// Turns a YAML file into a spec: parses it, has the drivers read their ports, and compiles it.
#pragma once

#include "daemon/config/spec.h"

// Top-level keys that start with this are ignored, as a home for YAML anchors.
#define IGNORED_KEY_PREFIX "x-"

// The top-level keys, which fill a struct spec.
extern const struct config_option spec_options[];

// Both return NULL on failure. `path` locates list files and names the text in errors.
struct spec *spec_load(const char *path, struct error *error);
struct spec *spec_parse(const char *path, const char *text, size_t length, struct error *error);
