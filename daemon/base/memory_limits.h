// How much more memory the process can take. Nothing here allocates.
#pragma once

#include <stddef.h>

// Both are SIZE_MAX where no limit is known.

// What it can map before RLIMIT_AS or RLIMIT_DATA makes an allocation fail.
size_t memory_left_to_map(void);

// What it can write to before its cgroup or the machine is full. Past that point no allocation
// fails: Linux kills the process.
size_t memory_left_to_touch(void);
