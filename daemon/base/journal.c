#include "daemon/base/journal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SD_JOURNAL_SUPPRESS_LOCATION // it would always be this file
#include <systemd/sd-journal.h>

#include "daemon/base/version.h"

enum { MAX_ADDED_FIELDS = 8, FIXED_FIELDS = 4 };

// Static, so that running out of heap can be logged.
static char added_fields[MAX_ADDED_FIELDS][1024];
static int added_count;

void journal_add_field(const char *name, const char *value) {
    size_t length = strlen(name);
    int i = 0;
    while (i < added_count &&
           !(strncmp(added_fields[i], name, length) == 0 && added_fields[i][length] == '='))
        i++;
    if (i == MAX_ADDED_FIELDS)
        return;
    snprintf(added_fields[i], sizeof *added_fields, "%s=%s", name, value);
    added_count += i == added_count;
}

// JOURNAL_STREAM alone proves nothing, since it is inherited when standard error is redirected.
static bool stderr_is_journal(void) {
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    if (!stream || fstat(STDERR_FILENO, &status) != 0)
        return false;
    char identity[48];
    snprintf(identity, sizeof identity, "%llu:%llu", (unsigned long long)status.st_dev,
             (unsigned long long)status.st_ino);
    return strcmp(stream, identity) == 0;
}

static struct iovec field(const char *text) {
    return (struct iovec){(void *)text, strlen(text)};
}

bool journal_write(int priority, const char *event, const char *message) {
    if (!stderr_is_journal())
        return false;
    char message_field[2100];
    char priority_field[24];
    char event_field[64];
    snprintf(message_field, sizeof message_field, "MESSAGE=%s", message);
    snprintf(priority_field, sizeof priority_field, "PRIORITY=%d", priority);

    struct iovec fields[FIXED_FIELDS + 1 + MAX_ADDED_FIELDS] = {
        field(message_field), field(priority_field), field("SYSLOG_IDENTIFIER=gpuwire"),
        field("GPUWIRE_VERSION=" GPUWIRE_VERSION)};
    int count = FIXED_FIELDS;
    if (event) {
        snprintf(event_field, sizeof event_field, "GPUWIRE_EVENT=%s", event);
        fields[count++] = field(event_field);
    }
    for (int i = 0; i < added_count; i++)
        fields[count++] = field(added_fields[i]);
    return sd_journal_sendv(fields, count) >= 0;
}
