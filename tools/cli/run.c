#include "daemon/supervisor/daemon.h"
#include "tools/cli/command.h"

static int run(const struct spec *spec, const struct arguments *arguments) {
    struct device_request device;
    struct error error;
    if (!option_device(arguments, spec, &device, &error))
        return report(&error, EXIT_USAGE);
    // The daemon takes its own reference to the spec.
    return daemon_run((struct spec *)spec, device, option_runtime_dir(arguments));
}

const struct command run_command = {.name = "run",
                                    .operands = " SPEC",
                                    .min_operands = 1,
                                    .max_operands = 1,
                                    .summary = "Run the daemon in the foreground.",
                                    .options = OPTIONS(DEVICE_OPTION, RUNTIME_DIR_OPTION),
                                    .run = run};
