// A network interface as a wire, through a packet socket.
#pragma once

#include "tests/mlx5/model/model.h"

#pragma GCC visibility push(hidden)

int interface_open(const char *name);

// 1500 if there is no such interface.
unsigned interface_mtu(const char *name);

// Returns the frame's length, or 0 if none waits. Only the first LARGEST_FRAME bytes are stored.
uint32_t interface_receive(int fd, uint8_t *bytes);

void interface_send(int fd, const uint8_t *bytes, uint32_t length);

#pragma GCC visibility pop
