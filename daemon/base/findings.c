#include "daemon/base/findings.h"

// Interface names are any bytes, which neither a terminal nor JSON should get as they are.
static const char *printable(struct findings *findings, const char *text) {
    char *copy = arena_format(&findings->arena, "%s", text);
    for (char *at = copy; *at; at++)
        if (*at < ' ' || *at > '~')
            *at = '?';
    return copy;
}

void found(struct findings *findings, enum level level, const char *check, const char *subject,
           const char *format, ...) {
    char text[2048];
    FORMAT_INTO(text, format);
    if (level == LEVEL_FAILURE && findings->advisory)
        level = LEVEL_WARNING;
    struct finding finding = {.level = level,
                              .check = check,
                              .subject = printable(findings, subject),
                              .text = printable(findings, text)};
    vector_append(&findings->all, &finding, sizeof finding);
}

void remedy(struct findings *findings, const char *format, ...) {
    char text[2048];
    FORMAT_INTO(text, format);
    struct finding *all = findings->all.data;
    all[VECTOR_COUNT(&findings->all, struct finding) - 1].remedy = printable(findings, text);
}

u32 findings_count(const struct findings *findings, enum level level) {
    const struct finding *all = findings->all.data;
    u32 count = 0;
    for (size_t i = 0; i < VECTOR_COUNT(&findings->all, struct finding); i++)
        count += all[i].level == level;
    return count;
}

void findings_free(struct findings *findings) {
    vector_free(&findings->all);
    arena_free(&findings->arena);
}
