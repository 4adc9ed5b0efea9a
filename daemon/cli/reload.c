#include "daemon/cli/command.h"
#include "daemon/supervisor/control.h"
#include "daemon/supervisor/runtime_dir.h"

static int reload(const struct spec *spec, const struct arguments *arguments) {
    (void)spec;
    json_t *request = json_pack("{s:s}", "verb", "reload");
    int status =
        control_ask(runtime_dir_path(option_value(arguments, "runtime-dir")), request, NULL);
    json_decref(request);
    return status;
}

const struct command reload_command = {"reload",
                                       "",
                                       0,
                                       0,
                                       "Make a running daemon read its spec and lists again.",
                                       OPTIONS(RUNTIME_DIR_OPTION),
                                       reload};
