#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/base/output.h"
#include "daemon/base/version.h"
#include "daemon/load/load.h"
#include "daemon/supervisor/predecessor.h"
#include "tools/cli/set_values.h"

static const struct command *const commands[] = {
    &run_command,     &check_command,  &replay_command, &bench_command,  &stats_command,
    &top_command,     &trace_command,  &record_command, &reload_command, &set_command,
    &upgrade_command, &doctor_command, &bringup_command};

static void print_help(FILE *out) {
    fputs("Usage: gpuwire COMMAND [ARGUMENT...]\n\n", out);
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        int width = fprintf(out, "  %s%s", commands[i]->name, commands[i]->operands);
        if (width > 25) {
            fputc('\n', out);
            width = 0;
        }
        fprintf(out, "%*s%s\n", 26 - width, "", commands[i]->summary);
    }
    fputs("\n'gpuwire COMMAND --help' lists a command's options; --version prints the version.\n",
          out);
}

// A daemon has sets of its own, so the commands that run without one take theirs from files.
static int run_with_sets(const struct command *command, const struct arguments *arguments,
                         struct spec *spec) {
    struct set *sets = allocate(MAX_SETS, sizeof *sets);
    struct error error;
    int status = sets_from_options(arguments, spec, sets, &error) ? command->run(arguments)
                                                                  : report(&error, EXIT_USAGE);
    for (u32 i = 0; i < MAX_SETS; i++)
        set_free(&sets[i]);
    free(sets);
    return status;
}

static int run_with_spec(const struct command *command, struct arguments *arguments) {
    struct error error;
    journal_add_field("GPUWIRE_SPEC", arguments->operands[0]);
    if (command == &run_command && !(predecessor_find(&error) && log_queue_start(&error)))
        return predecessor_report(&error, EXIT_RUNTIME);
    struct spec *spec =
        spec_load_to_start(arguments->operands[0],
                           command == &run_command ? option_state_dir(arguments) : NULL, &error);
    if (!spec)
        return predecessor_report(&error, EXIT_USAGE);
    for (size_t i = 0; i < spec->warning_count; i++)
        log_warning("%s", spec->warnings[i]);
    arguments->spec = spec;
    int status = command == &replay_command || command == &bench_command
                     ? run_with_sets(command, arguments, spec)
                     : command->run(arguments);
    spec_free(spec);
    return status;
}

static int run_command_line(const struct command *command, int argc, char **argv) {
    struct arguments arguments = arguments_parse(command, argc - 1, argv + 1);
    arguments.command_line = argv;
    int status = EXIT_OK;
    if (option_value(&arguments, "help"))
        command_print_help(command);
    else if (arguments.operands[0] && strstr(command->operands, "SPEC"))
        status = run_with_spec(command, &arguments);
    else
        status = command->run(&arguments);
    vector_free(&arguments.options);
    return status;
}

static int dispatch(int argc, char **argv) {
    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    if (word_index(argv[1], WORDS("--help", "-h", "help")) >= 0) {
        print_help(stdout);
        return EXIT_OK;
    }
    if (strcmp(argv[1], "--version") == 0) {
        puts("gpuwire " GPUWIRE_VERSION);
        return EXIT_OK;
    }
    const char *names[COUNT_OF(commands) + 1] = {0};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(argv[1], commands[i]->name) == 0)
            return run_command_line(commands[i], argc, argv);
        names[i] = commands[i]->name;
    }
    log_info("unknown command %s; %sallowed: %s", quoted(argv[1]).text,
             suggestion(argv[1], names).text, alternatives(names).text);
    return EXIT_USAGE;
}

int main(int argc, char **argv) {
    // A closed pipe or a file over its size limit is an error to report, and clean-up must still
    // run.
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    int status = dispatch(argc, argv);
    struct error error;
    if (status == EXIT_OK && !output_flush(&(struct output){stdout, "-"}, &error))
        return report(&error, EXIT_RUNTIME);
    return status;
}
