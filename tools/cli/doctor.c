#include "tools/doctor/doctor.h"

#include "tools/cli/command.h"

static int doctor(const struct spec *spec, const struct arguments *arguments) {
    struct device_request device;
    struct error error;
    if (!option_device(arguments, spec, &device, &error))
        return report(&error, EXIT_USAGE);
    struct findings findings = {0};
    doctor_check(spec, device, &findings);
    if (option_value(arguments, "json"))
        findings_print_json(&findings);
    else
        findings_print(&findings);
    int status = findings_count(&findings, LEVEL_FAILURE) ? EXIT_RUNTIME : EXIT_OK;
    findings_free(&findings);
    return status;
}

const struct command doctor_command = {
    .name = "doctor",
    .operands = " [SPEC]",
    .max_operands = 1,
    .summary = "Check the machine, and give the remedy for each finding.",
    .options = OPTIONS(DEVICE_OPTION, {"json", NULL, "print one JSON object"}),
    .run = doctor};
