#include "tools/replay/replay.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/files.h"
#include "daemon/config/file_uses.h"
#include "tools/cli/command.h"

// NAME, or NAME=PREFIX.
static bool read_port_option(struct replay_request *request, const char *value,
                             struct error *error) {
    const char *equals = strrchr(value, '=');
    char name[256];
    snprintf(name, sizeof name, "%.*s", (int)(equals ? (size_t)(equals - value) : strlen(value)),
             value);
    int port = spec_find_port(request->spec, name, error);
    struct port_by_source rule = {.port = (u32)port};
    if (port < 0 || (equals && !prefix_parse(equals + 1, &rule.prefix, error)))
        return fail_within(error, "--port");
    if (equals)
        vector_append(&request->by_source, &rule, sizeof rule);
    else
        request->port = rule.port;
    return true;
}

static bool may_write(const struct replay_request *request, const char *path, struct error *error) {
    if (!path || strcmp(path, "-") == 0)
        return true;
    if (files_are_same(path, strcmp(request->capture, "-") ? request->capture : "/dev/stdin"))
        return fail(error, "%s is an input, and writing would destroy it", quoted(path).text);
    return file_uses_allow_writing(request->spec->sources, path, error);
}

static bool check_outputs(const struct replay_request *request, struct error *error) {
    if (!may_write(request, request->out, error) || !may_write(request, request->verdicts, error))
        return false;
    if (request->out && request->verdicts && files_are_same(request->out, request->verdicts))
        return fail(error, "--out and --verdicts cannot both go to %s", quoted(request->out).text);
    if (request->out && strcmp(request->out, "-") == 0 && isatty(STDOUT_FILENO))
        return fail(error, "--out - would write a capture to the terminal; redirect or pipe it");
    return true;
}

static bool read_request(struct replay_request *request, const struct arguments *arguments,
                         struct error *error) {
    const struct given_option *options = arguments->options.data;
    for (size_t i = 0; i < VECTOR_COUNT(&arguments->options, struct given_option); i++)
        if (strcmp(options[i].name, "port") == 0 &&
            !read_port_option(request, options[i].value, error))
            return false;
    return option_device(arguments, request->spec, &request->device, error) &&
           check_outputs(request, error);
}

static int replay(const struct spec *spec, const struct arguments *arguments) {
    struct replay_request request = {.spec = spec,
                                     .capture = arguments->operands[1],
                                     .out = option_value(arguments, "out"),
                                     .verdicts = option_value(arguments, "verdicts"),
                                     .port = spec->pipelines[0].from};
    struct error error;
    int status = read_request(&request, arguments, &error) ? replay_run(&request)
                                                           : report(&error, EXIT_USAGE);
    vector_free(&request.by_source);
    return status;
}

const struct command replay_command = {
    .name = "replay",
    .operands = " SPEC CAPTURE",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "Put a capture through the spec's pipelines.",
    .options =
        OPTIONS({"port", "NAME[=PREFIX]", "the port that frames, or those from PREFIX, arrive on"},
                {"out", "FILE", "write the frames sent, as pcap, or pcapng if the name ends so"},
                {"verdicts", "FILE", "write a JSON line for each packet ('-' is standard output)"},
                DEVICE_OPTION),
    .run = replay};
