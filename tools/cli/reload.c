#include "daemon/base/control_protocol.h"
#include "tools/cli/command.h"

static int reload(const struct arguments *arguments) {
    json_t *request = json_pack("{s:s, s:b}", "verb", "reload", "force",
                                option_value(arguments, "force") != NULL);
    int status = control_ask(option_runtime_dir(arguments), request, NULL);
    json_decref(request);
    return status;
}

const struct command reload_command = {
    .name = "reload",
    .operands = "",
    .summary = "Make a running daemon read its spec and lists again.",
    .options = OPTIONS({.name = "force", .help = "take a list that has lost over half its entries"},
                       RUNTIME_DIR_OPTION),
    .run = reload,
};
