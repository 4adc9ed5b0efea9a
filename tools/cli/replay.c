#include "tools/replay/replay.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/files.h"
#include "daemon/config/reader.h"
#include "tools/cli/command.h"
#include "tools/replay/tensors.h"

// NAME, or NAME=PREFIX.
static void read_port_option(struct replay_request *request, const char *value) {
    const char *equals = strrchr(value, '=');
    char name[256];
    snprintf(name, sizeof name, "%.*s", (int)(equals ? (size_t)(equals - value) : strlen(value)),
             value);
    struct error error;
    int port = spec_find_port(request->spec, name, &error);
    struct port_by_source rule = {.port = (u32)port};
    if (port < 0 || (equals && !prefix_parse(equals + 1, &rule.prefix, &error)))
        usage_error("--port: %s", error.text);
    if (equals)
        vector_append(&request->by_source, &rule, sizeof rule);
    else
        request->port = rule.port;
}

static void check_output(const struct replay_request *request, const char *path) {
    if (!path || strcmp(path, "-") == 0)
        return;
    if (files_are_same(path, strcmp(request->capture, "-") ? request->capture : "/dev/stdin"))
        usage_error("%s is an input, and writing would destroy it", quoted(path).text);
    struct error error;
    if (!file_uses_allow_writing(request->spec->sources, path, &error))
        usage_error("%s", error.text);
}

static bool writes_to(const char *output, const char *path) {
    return output && files_are_same(output, path);
}

static void check_audit_output(const struct replay_request *request) {
    if (!request->spec->taps.audit_events)
        usage_error("--audit needs a spec with the key 'audit', which says what to log");
    check_output(request, request->audit);
    if (writes_to(request->out, request->audit) || writes_to(request->verdicts, request->audit))
        usage_error("--audit writes %s, which another option names too",
                    quoted(request->audit).text);
}

static void check_tensor_outputs(const struct replay_request *request) {
    const struct program *program = request->spec->program;
    struct arena arena = {0};
    if (!program->block_ring_count)
        usage_error("--tensors needs a stage that makes tensors, such as assemble");
    for (u32 i = 0; i < program->block_ring_count * RECORDED_PARTS; i++) {
        const char *path = replayed_tensor_path(&arena, request->tensors,
                                                program_block_shape(program, i / RECORDED_PARTS),
                                                i % RECORDED_PARTS);
        check_output(request, path);
        if (path && (writes_to(request->out, path) || writes_to(request->verdicts, path) ||
                     writes_to(request->audit, path)))
            usage_error("--tensors writes %s, which another option names too", quoted(path).text);
    }
    arena_free(&arena);
}

static int replay(const struct arguments *arguments) {
    struct replay_request request = {.spec = arguments->spec,
                                     .capture = arguments->operands[1],
                                     .out = option_value(arguments, "out"),
                                     .verdicts = option_value(arguments, "verdicts"),
                                     .audit = option_value(arguments, "audit"),
                                     .tensors = option_value(arguments, "tensors"),
                                     .port = arguments->spec->pipelines[0].from};
    const struct given_option *options = arguments->options.data;
    for (size_t i = 0; i < VECTOR_COUNT(&arguments->options, struct given_option); i++)
        if (strcmp(options[i].name, "port") == 0)
            read_port_option(&request, options[i].value);
    request.device = option_device(arguments);
    check_output(&request, request.out);
    check_output(&request, request.verdicts);
    if (request.audit)
        check_audit_output(&request);
    if (request.tensors)
        check_tensor_outputs(&request);
    if (request.out && request.verdicts && files_are_same(request.out, request.verdicts))
        usage_error("--out and --verdicts cannot both go to %s", quoted(request.out).text);
    if (request.out && strcmp(request.out, "-") == 0 && isatty(STDOUT_FILENO))
        usage_error("--out - would write a capture to the terminal; redirect or pipe it");
    int status = replay_run(&request);
    vector_free(&request.by_source);
    return status;
}

const struct command replay_command = {
    .name = "replay",
    .operands = " SPEC CAPTURE",
    .summary = "Put a capture through the spec's pipelines.",
    .options = OPTIONS(
        {"port", "NAME[=PREFIX]", "the port that frames, or those from PREFIX, arrive on"},
        {"out", "FILE", "write the frames sent, as pcap, or pcapng if the name ends so"},
        {"verdicts", "FILE", "write a JSON line for each packet ('-' is standard output)"},
        {"audit", "FILE", "write the spec's audit log there, at any rate"},
        {"tensors", "DIR", "write each tensor's blocks there, as NAME.npy and NAME.present.npy"},
        SET_OPTION, DEVICE_OPTION),
    .run = replay};
