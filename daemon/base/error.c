#include "daemon/base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool fail(struct error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    return false;
}

bool fail_within(struct error *error, const char *format, ...) {
    struct error cause = *error;
    struct error context;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context.text, sizeof context.text, format, arguments);
    va_end(arguments);
    return fail(error, "%s: %s", context.text, cause.text);
}

int report(const struct error *error, enum exit_status status) {
    fprintf(stderr, "gpuwire: %s\n", error->text);
    return status;
}

static void log_line(const char *prefix, const char *format, va_list arguments) {
    char line[2048];
    vsnprintf(line, sizeof line, format, arguments);
    fprintf(stderr, "gpuwire: %s%s\n", prefix, line);
}

void log_info(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    log_line("", format, arguments);
    va_end(arguments);
}

void log_warning(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    log_line("warning: ", format, arguments);
    va_end(arguments);
}
