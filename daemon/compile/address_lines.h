// An address to match, from the spec or from a line of a list file.
#pragma once

#include "daemon/compile/prefix.h"
#include "daemon/config/reader.h"

// Returns false after reader_fail, or for a line that holds no address.
bool address_value_read(struct reader *reader, const struct node *value, struct prefix *prefix);
