#include "daemon/stats/client.h"
#include "daemon/stats/snapshot.h"
#include "daemon/supervisor/runtime_dir.h"
#include "tools/cli/command.h"

static int show_stats(const struct spec *spec, const struct arguments *arguments) {
    (void)spec;
    struct error error;
    json_t *stats = stats_fetch(runtime_dir_path(option_value(arguments, "runtime-dir")), &error);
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
    "stats",
    "",
    0,
    0,
    "Print the counters of a running daemon.",
    OPTIONS({"json", NULL, "print them as JSON"}, RUNTIME_DIR_OPTION),
    show_stats};
