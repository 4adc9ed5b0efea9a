#include "daemon/stats/client.h"
#include "daemon/stats/snapshot.h"
#include "tools/cli/command.h"

static int show_stats(const struct arguments *arguments) {
    struct error error;
    json_t *stats = stats_fetch(option_runtime_dir(arguments), &error);
    if (!stats)
        return report(&error, EXIT_RUNTIME);
    if (option_value(arguments, "json")) {
        json_dumpf(stats, stdout, JSON_INDENT(2));
        putchar('\n');
    } else {
        stats_print_daemon_text(stats, stdout);
    }
    json_decref(stats);
    return EXIT_OK;
}

const struct command stats_command = {
    .name = "stats",
    .operands = "",
    .summary = "Print the counters of a running daemon.",
    .options = OPTIONS({"json", NULL, "print them as JSON"}, RUNTIME_DIR_OPTION),
    .run = show_stats};
