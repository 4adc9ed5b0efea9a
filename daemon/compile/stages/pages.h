// The HTTP responses of a `respond` stage, which are built in full when the spec is compiled.
#pragma once

#include "daemon/compile/stage_type.h"

enum { MAX_PAGES = 256 };

// Reads the map of path to file, and returns a table of struct page. `ip_version` is the highest
// that the stage answers, since its header leaves the least room.
struct table pages_compile(struct stage_build *build, const struct node *map, u32 ip_version);
