#include "daemon/base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <syslog.h>

#include "daemon/base/log_queue.h"

static void log_text(int priority, const char *event, const char *text) {
    log_queue_add(priority, event, text, strlen(text));
}

int report(const struct error *error, enum exit_status status) {
    log_text(LOG_ERR, status == EXIT_USAGE ? "refused" : "failed", error->text);
    return status;
}

static void log_line(int priority, const char *event, const char *format, va_list arguments) {
    char line[2048];
    vsnprintf(line, sizeof line, format, arguments);
    log_text(priority, event, line);
}

void log_info(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    log_line(LOG_INFO, NULL, format, arguments);
    va_end(arguments);
}

void log_warning(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    log_line(LOG_WARNING, NULL, format, arguments);
    va_end(arguments);
}

void log_event(const char *event, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    log_line(LOG_NOTICE, event, format, arguments);
    va_end(arguments);
}

void log_alarm(const char *event, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    log_line(LOG_WARNING, event, format, arguments);
    va_end(arguments);
}
