// The forms that a line in a list of hosts can have.
#pragma once

#include "daemon/compile/name_table.h"
#include "daemon/compile/zone_file.h"

// Both add what the text says to `names`, and change the text. They return NULL on success, or else
// the reason for refusing the text. Some of its names may have been added by then.

// A pattern in the spec itself.
const char *host_pattern_read(struct name_table *names, char *pattern);

// `zone` carries what the earlier lines of the file have set.
const char *host_line_read(struct name_table *names, struct zone_file *zone, char *line,
                           bool indented);
