// Reads a response policy zone (RPZ), which is a DNS zone file as in RFC 1035, a line at a time.
#pragma once

#include "daemon/compile/name_table.h"

// Without a final dot.
struct zone_name {
    char text[512];
};

// The parser's state, which is all zeros at the start of a file.
struct zone_file {
    struct zone_name origin; // what relative names end in
    struct zone_name apex;   // the zone's own name, which ends each owner; empty while unknown
    struct zone_name owner;  // of the last record; a record without an owner inherits it
    u32 open_parentheses;    // the last record goes on while there are any
};

// Whether the line is a directive, or starts a record.
bool is_zone_line(const char *line);

// Adds the name that the line has a policy for, if any, and changes the line. Returns NULL on
// success, or else the reason for refusing the line.
const char *zone_line_read(struct zone_file *zone, struct name_table *names, char *line,
                           bool indented);
