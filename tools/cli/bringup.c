#include "tools/bringup/bringup.h"

#include <string.h>

#include "tools/cli/command.h"

static int bringup(const struct spec *spec, const struct arguments *arguments) {
    struct bringup_request request = {
        .interfaces = {arguments->operands[0], arguments->operands[1]}, .frames = 100000};
    struct error error;
    for (u32 i = 0; i < 2; i++) {
        if (strpbrk(request.interfaces[i], "'\n")) {
            fail(&error, "%s is not the name of an interface", quoted(request.interfaces[i]).text);
            return report(&error, EXIT_USAGE);
        }
    }
    if (!option_device(arguments, spec, &request.device, &error) ||
        !option_number(arguments, "frames", 1, 1U << 30, &request.frames, &error))
        return report(&error, EXIT_USAGE);
    return bringup_run(&request);
}

const struct command bringup_command = {
    .name = "bringup",
    .operands = " ONE OTHER",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "Test two ConnectX interfaces that are cabled to each other.",
    .options = OPTIONS({"device", "D", "auto, cpu, gpu or gpu:N; cpu leaves the GPU's layers out"},
                       {"frames", "N", "frames to send each way, in each layer (default: 100000)"}),
    .run = bringup};
