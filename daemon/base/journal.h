// Log entries with fields, for when standard error is systemd's journal.
#pragma once

#include <stdbool.h>

// Adds NAME=value to every later entry, in place of that name's last value. Only one thread may
// call it, and an entry that another writes meanwhile may get a mixture of the two.
void journal_add_field(const char *name, const char *value);

// `priority` is syslog's, and `event` may be NULL. Returns false if standard error is not the
// journal, or the entry did not reach it.
bool journal_write(int priority, const char *event, const char *message);
