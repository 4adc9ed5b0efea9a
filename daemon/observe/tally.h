// What became of a tap's records once the host had them.
#pragma once

#include <stdatomic.h>

struct tap_tally {
    atomic_ullong written;
    atomic_ullong slow_disk, write_failed, reloaded;
};
