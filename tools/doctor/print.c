// Prints the findings, as text or as JSON.
#include <jansson.h>

#include "daemon/base/words.h"
#include "tools/doctor/doctor.h"

static const char *const level_names[] = {[LEVEL_OK] = "ok",
                                          [LEVEL_NOTE] = "note",
                                          [LEVEL_UNKNOWN] = "unknown",
                                          [LEVEL_WARNING] = "warning",
                                          [LEVEL_FAILURE] = "failure"};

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
