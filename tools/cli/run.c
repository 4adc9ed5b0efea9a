#include "daemon/supervisor/daemon.h"
#include "daemon/supervisor/runtime_dir.h"
#include "tools/cli/command.h"

static int run(const struct spec *spec, const struct arguments *arguments) {
    struct device_request device;
    struct error error;
    if (!option_device(arguments, spec, &device, &error))
        return report(&error, EXIT_USAGE);
    // The daemon holds on to it beside us.
    return daemon_run((struct spec *)spec, device,
                      runtime_dir_path(option_value(arguments, "runtime-dir")));
}

const struct command run_command = {"run",
                                    " SPEC",
                                    1,
                                    1,
                                    "Run the daemon in the foreground.",
                                    OPTIONS(DEVICE_OPTION, RUNTIME_DIR_OPTION),
                                    run};
