#include "tools/doctor/doctor.h"

#include "tools/cli/command.h"

static int doctor(const struct arguments *arguments) {
    return doctor_run(arguments->spec, option_device(arguments), option_value(arguments, "json"));
}

const struct command doctor_command = {
    .name = "doctor",
    .operands = " [SPEC]",
    .summary = "Check the machine, and give the remedy for each finding.",
    .options = OPTIONS(DEVICE_OPTION, {"json", NULL, "print one JSON object"}),
    .run = doctor};
