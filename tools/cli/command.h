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
    char **command_line;     // the whole program's
    char **operands;         // ends with NULL
    const struct spec *spec; // the first operand, loaded, if the usage calls that SPEC; or NULL
    struct vector options;   // of struct given_option, in order
};

struct command {
    const char *name;
    const char *operands; // as the usage line shows them: a space before each, optional ones in [];
                          // one that ends in "..." may repeat
    const char *summary;
    const struct option_spec *options; // ends with a zeroed entry
    int (*run)(const struct arguments *arguments);
};

#define OPTIONS(...) ((const struct option_spec[]){__VA_ARGS__, {0}})
#define DEVICE_OPTION {"device", "D", "auto, cpu, gpu or gpu:N; overrides the spec"}
#define SET_OPTION {"set", "NAME=FILE", "fill that set from a file with one value a line"}
#define RUNTIME_DIR_OPTION \
    {"runtime-dir", "DIR", "where the sockets are (default: $RUNTIME_DIRECTORY, or /run/gpuwire)"}

extern const struct command run_command, check_command, replay_command, bench_command,
    stats_command, top_command, trace_command, record_command, reload_command, doctor_command,
    bringup_command, upgrade_command, set_command;

// Logs the message and exits with EXIT_USAGE. The functions below call it for any bad argument.
PRINTF_LIKE(1) __attribute__((noreturn)) void usage_error(const char *format, ...);

// The last value given, "" for a switch, or NULL.
const char *option_value(const struct arguments *arguments, const char *name);

// Returns `usual` if the option was not given.
u32 option_number(const struct arguments *arguments, const char *name, u32 least, u32 most,
                  u32 usual);

// Like option_number, for the index of one of the choices.
u32 option_choice(const struct arguments *arguments, const char *name, const char *const *choices,
                  u32 usual);

// --duration in nanoseconds, or 0.
u64 option_duration(const struct arguments *arguments);

// --device, or else the spec's, if there is a spec.
struct device_request option_device(const struct arguments *arguments);

// --runtime-dir, or else its default.
const char *option_runtime_dir(const struct arguments *arguments);

// For what should outlast a reboot: $STATE_DIRECTORY, or else the runtime directory.
const char *option_state_dir(const struct arguments *arguments);

// `argv[0]` is the command's name. "--help" is accepted as an option of every command.
struct arguments arguments_parse(const struct command *command, int argc, char **argv);

void command_print_help(const struct command *command);
