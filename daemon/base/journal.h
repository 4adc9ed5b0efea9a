// Log entries with fields, for when standard error is systemd's journal.
#pragma once

#include <stdbool.h>

// Adds NAME=value to every later entry. Call it before there are other threads that log.
void journal_add_field(const char *name, const char *value);

// `priority` is syslog's, and `event` may be NULL. Returns false if standard error is not the
// journal, or the entry did not reach it.
bool journal_write(int priority, const char *event, const char *message);
