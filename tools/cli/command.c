#include "tools/cli/command.h"

#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/runtime_dir.h"
#include "daemon/base/units.h"

enum { FIRST_CODE = 256 }; // getopt_long's code for the first long option, above every letter

void usage_error(const char *format, ...) {
    struct error error;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error.text, sizeof error.text, format, arguments);
    va_end(arguments);
    exit(report(&error, EXIT_USAGE));
}

const char *option_value(const struct arguments *arguments, const char *name) {
    const struct given_option *options = arguments->options.data;
    for (size_t i = VECTOR_COUNT(&arguments->options, struct given_option); i-- > 0;)
        if (strcmp(options[i].name, name) == 0)
            return options[i].value;
    return NULL;
}

u32 option_number(const struct arguments *arguments, const char *name, u32 least, u32 most,
                  u32 usual) {
    const char *text = option_value(arguments, name);
    u64 number = usual;
    if (text && (!parse_number(text, &number) || number < least || number > most))
        usage_error("--%s cannot be %s; allowed: a number from %u to %u", name, quoted(text).text,
                    least, most);
    return (u32)number;
}

u32 option_choice(const struct arguments *arguments, const char *name, const char *const *choices,
                  u32 usual) {
    const char *text = option_value(arguments, name);
    int index = text ? word_index(text, choices) : (int)usual;
    if (index < 0)
        usage_error("--%s cannot be %s; allowed: %s", name, quoted(text).text,
                    alternatives(choices).text);
    return (u32)index;
}

u64 option_duration(const struct arguments *arguments) {
    const char *duration = option_value(arguments, "duration");
    u64 ns = 0;
    if (duration && !(parse_duration(duration, &ns) && ns))
        usage_error("--duration cannot be %s; allowed: a time such as 500ms, 10s or 2min",
                    quoted(duration).text);
    return ns;
}

struct device_request option_device(const struct arguments *arguments) {
    const char *text = option_value(arguments, "device");
    struct device_request device =
        arguments->spec ? arguments->spec->device : (struct device_request){0};
    struct error error;
    if (text && !device_parse(text, &device, &error))
        usage_error("%s", error.text);
    return device;
}

const char *option_runtime_dir(const struct arguments *arguments) {
    return runtime_dir_path(option_value(arguments, "runtime-dir"));
}

static void refuse_option(const struct command *command, const char *word,
                          const char *const *names) {
    const char *typed =
        optopt > 0 && optopt < FIRST_CODE ? (char[]){'-', (char)optopt, '\0'} : word;
    usage_error("%s has no option %s; %ssee 'gpuwire %s --help'", command->name, quoted(typed).text,
                suggestion(typed + strspn(typed, "-"), names).text, command->name);
}

static void check_operands(const struct command *command, char **operands) {
    for (const char *usage = command->operands; (usage = strchr(usage, ' ')); usage++) {
        if (*operands)
            operands++;
        else if (usage[1] != '[')
            usage_error("an argument is missing; usage: gpuwire %s%s", command->name,
                        command->operands);
    }
    if (*operands && !strstr(command->operands, "..."))
        usage_error("unexpected argument %s; usage: gpuwire %s%s", quoted(*operands).text,
                    command->name, command->operands);
}

struct arguments arguments_parse(const struct command *command, int argc, char **argv) {
    int count = 0;
    while (command->options && command->options[count].name)
        count++;
    struct option table[count + 2];
    const char *names[count + 1];
    char letters[sizeof ":h" + 2 * (size_t)count];
    char *end = stpcpy(letters, ":h");
    table[0] = (struct option){.name = "help", .val = 'h'};
    table[count + 1] = (struct option){0};
    names[count] = NULL;
    for (int i = 0; i < count; i++) {
        const struct option_spec *option = &command->options[i];
        names[i] = option->name;
        table[i + 1] = (struct option){.name = option->name,
                                       .has_arg = option->value ? required_argument : no_argument,
                                       .val = option->letter ? option->letter : FIRST_CODE + i};
        if (option->letter)
            end += sprintf(end, "%c%s", option->letter, option->value ? ":" : "");
    }

    struct arguments arguments = {0};
    for (int code; (code = getopt_long(argc, argv, letters, table, NULL)) != -1;) {
        if (code == ':')
            usage_error("%s needs a value", argv[optind - 1]);
        const struct option *option = table;
        while (option->name && option->val != code)
            option++;
        if (!option->name)
            refuse_option(command, argv[optind - 1], names);
        struct given_option given = {option->name, optarg ? optarg : ""};
        vector_append(&arguments.options, &given, sizeof given);
    }
    arguments.operands = argv + optind;
    if (!option_value(&arguments, "help"))
        check_operands(command, arguments.operands);
    return arguments;
}

// The man page and the bash completion are read from this, where two spaces end an option.
void command_print_help(const struct command *command) {
    printf("Usage: gpuwire %s%s%s\n\n%s\n", command->name, command->operands,
           command->options ? " [OPTION...]" : "", command->summary);
    if (command->options)
        putchar('\n');
    for (const struct option_spec *option = command->options; option && option->name; option++) {
        int width = printf("  --%s %s", option->name, option->value ? option->value : "");
        printf("%*s%s\n", width < 24 ? 26 - width : 2, "", option->help);
    }
}

const char *option_state_dir(const struct arguments *arguments) {
    const char *from_systemd = getenv("STATE_DIRECTORY");
    return from_systemd && *from_systemd ? from_systemd : option_runtime_dir(arguments);
}
