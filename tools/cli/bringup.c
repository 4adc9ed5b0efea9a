#include "tools/bringup/bringup.h"

#include <string.h>

#include "tools/cli/command.h"

static int bringup(const struct arguments *arguments) {
    for (char **name = arguments->operands; *name; name++)
        if (strpbrk(*name, "'\n"))
            usage_error("%s is not the name of an interface", quoted(*name).text);
    struct device_request device = option_device(arguments);
    u32 frames = option_number(arguments, "frames", 1, 1U << 30, 100000);
    return bringup_run(arguments->operands, frames, device);
}

const struct command bringup_command = {
    .name = "bringup",
    .operands = " ONE OTHER",
    .summary = "Test two ConnectX interfaces that are cabled to each other.",
    .options = OPTIONS({"device", "D", "auto, cpu, gpu or gpu:N; cpu leaves the GPU's layers out"},
                       {"frames", "N", "frames to send each way, in each layer (default: 100000)"}),
    .run = bringup};
