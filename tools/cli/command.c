#include "tools/cli/command.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "daemon/base/runtime_dir.h"

enum { FIRST_CODE = 256 }; // getopt_long's code for the first long option, above every letter

const char *option_value(const struct arguments *arguments, const char *name) {
    const struct given_option *options = arguments->options.data;
    for (size_t i = VECTOR_COUNT(&arguments->options, struct given_option); i-- > 0;)
        if (strcmp(options[i].name, name) == 0)
            return options[i].value;
    return NULL;
}

bool option_number(const struct arguments *arguments, const char *name, u32 least, u32 most,
                   u32 *value, struct error *error) {
    const char *text = option_value(arguments, name);
    u64 number = *value;
    if (text && (!parse_number(text, &number) || number < least || number > most))
        return fail(error, "--%s cannot be %s; allowed: a number from %u to %u", name,
                    quoted(text).text, least, most);
    *value = (u32)number;
    return true;
}

bool option_choice(const struct arguments *arguments, const char *name, const char *const *choices,
                   u32 *value, struct error *error) {
    const char *text = option_value(arguments, name);
    int index = text ? word_index(text, choices) : (int)*value;
    if (index < 0)
        return fail(error, "--%s cannot be %s; allowed: %s", name, quoted(text).text,
                    alternatives(choices).text);
    *value = (u32)index;
    return true;
}

bool option_device(const struct arguments *arguments, const struct spec *spec,
                   struct device_request *device, struct error *error) {
    const char *text = option_value(arguments, "device");
    *device = spec ? spec->device : (struct device_request){0};
    return !text || device_parse(text, device, error);
}

const char *option_runtime_dir(const struct arguments *arguments) {
    return runtime_dir_path(option_value(arguments, "runtime-dir"));
}

static bool fail_option(const struct command *command, const char *typed, const char *const *names,
                        struct error *error) {
    struct phrase hint = suggestion(typed + strspn(typed, "-"), names);
    return fail(error, "%s has no option %s; %ssee 'gpuwire %s --help'", command->name,
                quoted(typed).text, hint.text, command->name);
}

static int count_options(const struct command *command) {
    int count = 0;
    while (command->options && command->options[count].name)
        count++;
    return count;
}

// As getopt_long, but a short option gets the code of its long form.
static int next_option(const struct command *command, int argc, char **argv,
                       const struct option *table) {
    const struct option_spec *options = command->options;
    int count = count_options(command);
    char letters[sizeof ":h" + 2 * (size_t)count];
    char *end = stpcpy(letters, ":h");
    for (int i = 0; i < count; i++)
        if (options[i].letter)
            end += sprintf(end, "%c%s", options[i].letter, options[i].value ? ":" : "");
    int code = getopt_long(argc, argv, letters, table, NULL);
    for (int i = 0; i < count; i++)
        if (code == options[i].letter)
            return FIRST_CODE + i;
    return code;
}

bool arguments_parse(const struct command *command, int argc, char **argv,
                     struct arguments *arguments, struct error *error) {
    int count = count_options(command);
    struct option table[count + 2];
    const char *names[count + 1];
    table[0] = (struct option){.name = "help", .val = 'h'};
    table[count + 1] = (struct option){0};
    names[count] = NULL;
    for (int i = 0; i < count; i++) {
        const struct option_spec *option = &command->options[i];
        names[i] = option->name;
        table[i + 1] = (struct option){.name = option->name,
                                       .has_arg = option->value ? required_argument : no_argument,
                                       .val = FIRST_CODE + i};
    }
    for (int code; (code = next_option(command, argc, argv, table)) != -1;) {
        if (code == ':')
            return fail(error, "%s needs a value", argv[optind - 1]);
        if (code == '?' && optopt > 0 && optopt < FIRST_CODE)
            return fail_option(command, (char[]){'-', (char)optopt, '\0'}, names, error);
        if (code == '?')
            return fail_option(command, argv[optind - 1], names, error);
        struct given_option given = {code == 'h' ? "help" : names[code - FIRST_CODE],
                                     optarg ? optarg : ""};
        vector_append(&arguments->options, &given, sizeof given);
    }
    arguments->operands = argv + optind;
    arguments->operand_count = (u32)(argc - optind);
    if (option_value(arguments, "help"))
        return true;
    if (arguments->operand_count > command->max_operands)
        return fail(error, "unexpected argument %s; usage: gpuwire %s%s",
                    quoted(arguments->operands[command->max_operands]).text, command->name,
                    command->operands);
    return arguments->operand_count >= command->min_operands ||
           fail(error, "an argument is missing; usage: gpuwire %s%s", command->name,
                command->operands);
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
