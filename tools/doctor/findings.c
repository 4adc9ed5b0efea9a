#include "tools/doctor/findings.h"

#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>

#include "daemon/base/words.h"

struct finding {
    enum level level;
    const char *check, *subject, *text, *remedy;
};

static const char *const level_names[] = {[LEVEL_OK] = "ok",
                                          [LEVEL_NOTE] = "note",
                                          [LEVEL_UNKNOWN] = "unknown",
                                          [LEVEL_WARNING] = "warning",
                                          [LEVEL_FAILURE] = "failure"};

// Interface names are any bytes, which neither a terminal nor JSON should get as they are.
static const char *keep_printable(struct findings *findings, const char *text) {
    char *copy = arena_format(&findings->arena, "%s", text);
    for (char *at = copy; *at; at++)
        if (*at < ' ' || *at > '~')
            *at = '?';
    return copy;
}

void found(struct findings *findings, enum level level, const char *check, const char *subject,
           const char *format, ...) {
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    struct finding finding = {level == LEVEL_FAILURE && findings->advisory ? LEVEL_WARNING : level,
                              check, keep_printable(findings, subject),
                              keep_printable(findings, text)};
    vector_append(&findings->all, &finding, sizeof finding);
}

void remedy(struct findings *findings, const char *format, ...) {
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    struct finding *all = findings->all.data;
    all[VECTOR_COUNT(&findings->all, struct finding) - 1].remedy = keep_printable(findings, text);
}

u32 findings_count(const struct findings *findings, enum level level) {
    const struct finding *all = findings->all.data;
    u32 count = 0;
    for (size_t i = 0; i < VECTOR_COUNT(&findings->all, struct finding); i++)
        count += all[i].level == level;
    return count;
}

void findings_print(const struct findings *findings) {
    const struct finding *all = findings->all.data;
    for (size_t i = 0; i < VECTOR_COUNT(&findings->all, struct finding); i++) {
        printf("%-8s %-14s %s%s%s\n", level_names[all[i].level], all[i].check, all[i].subject,
               *all[i].subject ? ": " : "", all[i].text);
        if (all[i].remedy)
            printf("%23s %s\n", "->", all[i].remedy);
    }
    u32 failures = findings_count(findings, LEVEL_FAILURE);
    u32 warnings = findings_count(findings, LEVEL_WARNING);
    printf("%u failure%s, %u warning%s, %u unknown\n", failures, plural(failures), warnings,
           plural(warnings), findings_count(findings, LEVEL_UNKNOWN));
}

void findings_print_json(const struct findings *findings) {
    const struct finding *all = findings->all.data;
    json_t *list = json_array();
    for (size_t i = 0; i < VECTOR_COUNT(&findings->all, struct finding); i++)
        json_array_append_new(list,
                              json_pack("{ss ss ss ss ss?}", "level", level_names[all[i].level],
                                        "check", all[i].check, "subject", all[i].subject, "text",
                                        all[i].text, "remedy", all[i].remedy));
    json_t *root =
        json_pack("{sb so}", "ok", !findings_count(findings, LEVEL_FAILURE), "findings", list);
    json_dumpf(root, stdout, JSON_INDENT(2));
    putchar('\n');
    json_decref(root);
}

void findings_free(struct findings *findings) {
    vector_free(&findings->all);
    arena_free(&findings->arena);
}
