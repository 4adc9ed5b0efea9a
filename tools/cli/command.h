// A command declares its options once; parsing and help both follow from that.
#pragma once

#include "daemon/config/spec.h"

struct option_spec {
    const char *name;
    const char *value; // its name in the help, or NULL for a switch
    const char *help;
    char letter; // of its short form, if it has one
};

struct given_option {
    const char *name, *value;
};

struct arguments {
    char **operands;
    u32 operand_count;
    struct vector options; // of struct given_option, in order
};

struct command {
    const char *name;
    const char *operands; // as the usage line shows them
    u32 min_operands, max_operands;
    const char *summary;
    const struct option_spec *options; // ends with a zeroed entry
    // `spec` is the first operand, loaded, where the usage calls that SPEC and it was given.
    int (*run)(const struct spec *spec, const struct arguments *arguments);
};

#define OPTIONS(...) ((const struct option_spec[]){__VA_ARGS__, {0}})
#define DEVICE_OPTION {"device", "D", "auto, cpu, gpu or gpu:N; overrides the spec"}
#define RUNTIME_DIR_OPTION \
    {"runtime-dir", "DIR", "where the sockets are (default: $RUNTIME_DIRECTORY, or /run/gpuwire)"}

extern const struct command run_command, check_command, replay_command, bench_command,
    stats_command, top_command, trace_command, reload_command, doctor_command, bringup_command;

// The last value given, "" for a switch, or NULL.
const char *option_value(const struct arguments *arguments, const char *name);

// Leaves `*value` alone if the option was not given.
bool option_number(const struct arguments *arguments, const char *name, u32 least, u32 most,
                   u32 *value, struct error *error);

// Like option_number, for the index of one of the choices.
bool option_choice(const struct arguments *arguments, const char *name, const char *const *choices,
                   u32 *value, struct error *error);

// --device, or else the spec's, if there is a spec.
bool option_device(const struct arguments *arguments, const struct spec *spec,
                   struct device_request *device, struct error *error);

// --runtime-dir, or else its default.
const char *option_runtime_dir(const struct arguments *arguments);

// `argv[0]` is the command's name. "--help" is accepted as an option of every command.
bool arguments_parse(const struct command *command, int argc, char **argv,
                     struct arguments *arguments, struct error *error);

void command_print_help(const struct command *command);
