#include "daemon/config/spec.h"

#include <stdlib.h>
#include <string.h>

const char *const failure_mode_names[] = {
    [MODE_NORMAL] = "cpu", [MODE_BYPASS] = "bypass", [MODE_DROP] = "drop", NULL};

const char *const action_names[] = {[ACTION_PASS] = "pass",   [ACTION_DROP] = "drop",
                                    [ACTION_RESET] = "reset", [ACTION_COUNT] = "count",
                                    [ACTION_FIX] = "fix",     NULL};

u32 action_named(const char *name) {
    return (u32)word_index(name, action_names);
}

int spec_find_port(const struct spec *spec, const char *name, struct error *error) {
    const char *names[MAX_PORTS + 1] = {0};
    for (u32 i = 0; i < spec->port_count; i++) {
        names[i] = spec->ports[i].name;
        if (strcmp(names[i], name) == 0)
            return (int)i;
    }
    fail(error, "no port is named %s; %sallowed: %s", quoted(name).text,
         suggestion(name, names).text, alternatives(names).text);
    return -1;
}

u32 read_port(struct reader *reader, const struct spec *spec, const struct node *node,
              const char *what) {
    struct error error;
    const char *name = read_text(reader, node, what);
    int port = name ? spec_find_port(spec, name, &error) : 0;
    if (port < 0)
        reader_fail(reader, node->place, "%s", error.text);
    return port < 0 ? 0 : (u32)port;
}

struct spec *spec_retain(struct spec *spec) {
    spec->holders++;
    return spec;
}

void spec_free(struct spec *spec) {
    if (!spec || spec->holders--)
        return;
    arena_free(&spec->arena);
    free(spec);
}

void spec_clean_up(void *spec) {
    spec_free(spec);
}
