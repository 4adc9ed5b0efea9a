// Converts a host from the way a list writes it to the form that it has on the wire.
#pragma once

#include <stdbool.h>

enum { MAX_HOST_BYTES = 253 };

struct host_spelling {
    char text[MAX_HOST_BYTES + 1];
    bool is_ipv6;
};

// Drops a port and a final dot, turns an international name into Punycode, and spells an IPv6
// address out. Returns false if `name` is not a host. It changes `name`.
bool host_spell(char *name, struct host_spelling *host);
