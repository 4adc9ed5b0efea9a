#include "tools/bench/bench.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/units.h"
#include "daemon/config/file_uses.h"
#include "tools/cli/command.h"

static bool read_seconds(const char *text, struct bench_request *request, struct error *error) {
    if (!text)
        return true;
    char *end;
    request->seconds = strtod(text, &end);
    return (!*end && request->seconds >= 0.01 && request->seconds <= 86400) ||
           fail(error, "--seconds cannot be %s; allowed: 0.01 to 86400", quoted(text).text);
}

static bool read_rate(const char *text, struct bench_request *request, struct error *error) {
    struct speed speed;
    if (!text)
        return true;
    request->rate = parse_speed(text, &speed) ? speed.per_second : 0;
    request->rate_in_bits = speed.in_bits;
    double least = request->rate_in_bits ? 1e7 : 1e3;
    double most = request->rate_in_bits ? 1e13 : 1e10;
    return (request->rate >= least && request->rate <= most) ||
           fail(error, "--rate cannot be %s; allowed: 1kpps to 10Gpps, or 10Mbit to 10000Gbit",
                quoted(text).text);
}

static bool refuse(const struct arguments *arguments, const char *const *names, const char *why,
                   struct error *error) {
    for (; *names; names++)
        if (option_value(arguments, *names))
            return fail(error, "--%s %s", *names, why);
    return true;
}

static bool read_frame_size(const char *text, u32 *size, struct error *error) {
    u64 number = *size;
    if (text && word_index(text, WORDS("imix")) == 0)
        number = FRAME_SIZE_IMIX;
    else if (text &&
             (!parse_number(text, &number) || number < MIN_FRAME_SIZE || number > MAX_FRAME_SIZE))
        return fail(error, "--frame-size cannot be %s; allowed: a number from %d to %d, or imix",
                    quoted(text).text, MIN_FRAME_SIZE, MAX_FRAME_SIZE);
    *size = (u32)number;
    return true;
}

// --write defaults to fewer flows, since other programs read the capture many times over.
static bool read_shape(struct bench_request *request, const struct arguments *arguments,
                       struct error *error) {
    enum { MIN_SLOT_BYTES = 64, MAX_FLOWS = 10000000, WRITTEN_FLOWS_EACH = 1600 };
    struct traffic_shape *shape = &request->shape;
    u32 kind = TRAFFIC_HTTP;
    u32 slot_bytes = TRAFFIC_SLOT_BYTES;
    shape->flows = option_value(arguments, "write")
                       ? WRITTEN_FLOWS_EACH * max_u32(request->queues, 1)
                       : USUAL_FLOWS;
    if (!option_choice(arguments, "traffic", traffic_kind_names, &kind, error) ||
        !read_frame_size(option_value(arguments, "frame-size"), &shape->frame_size, error) ||
        !option_number(arguments, "flows", 1, MAX_FLOWS, &shape->flows, error) ||
        !option_number(arguments, "slot-size", MIN_SLOT_BYTES, TRAFFIC_SLOT_BYTES, &slot_bytes,
                       error))
        return false;
    shape->kind = kind;
    shape->slot_shift = lowest_bit(slot_bytes);
    if (slot_bytes != 1U << shape->slot_shift)
        return fail(error, "--slot-size must be a power of two, and %u is none", slot_bytes);
    if ((kind == TRAFFIC_NEW_FLOWS || kind == TRAFFIC_REQUESTS) &&
        shape->frame_size < MIN_WHOLE_MESSAGE_FRAME_SIZE)
        return fail(error,
                    "--traffic %s has whole messages in its frames, and needs a --frame-size of "
                    "at least %d",
                    traffic_kind_names[kind], MIN_WHOLE_MESSAGE_FRAME_SIZE);
    if (kind == TRAFFIC_NEW_FLOWS && request->mlx5_rings)
        return fail(error, "--traffic new-flows needs plain rings, whose threads renew each frame");
    return kind != TRAFFIC_ONE_FLOW ||
           refuse(arguments, WORDS("flows"), "cannot go with --traffic one-flow", error);
}

static bool suits_schedules(const struct bench_request *request, const struct arguments *arguments,
                            struct error *error) {
    const char *why = "cannot go with a spec that has a schedule, which is timed on eCPRI frames; "
                      "to measure the rate instead, leave the schedules out of a copy of it";
    if (request->shape.frame_size == FRAME_SIZE_IMIX)
        return fail(error, "--frame-size imix %s", why);
    return refuse(arguments, WORDS("flows", "slot-size", "runs", "write"), why, error);
}

static bool read_request(struct bench_request *request, const struct arguments *arguments,
                         struct error *error) {
    enum { MAX_QUEUES = 256, MAX_RUNS = 99 };
    u32 gpu_memory = false;
    if (!option_choice(arguments, "memory", WORDS("host", "gpu"), &gpu_memory, error))
        return false;
    u32 mlx5_rings = gpu_memory;
    if (!option_choice(arguments, "rings", WORDS("plain", "mlx5"), &mlx5_rings, error))
        return false;
    if (gpu_memory && !mlx5_rings)
        return fail(error,
                    "only mlx5 rings can be in GPU memory, since CPU threads serve plain ones");
    request->gpu_memory = gpu_memory;
    request->mlx5_rings = mlx5_rings;
    if (request->capture && !refuse(arguments, WORDS("frame-size", "traffic", "flows", "write"),
                                    "is for generated frames, and cannot go with a capture", error))
        return false;
    return option_device(arguments, request->spec, &request->device, error) &&
           option_number(arguments, "queues", 1, MAX_QUEUES, &request->queues, error) &&
           option_number(arguments, "runs", 1, MAX_RUNS, &request->runs, error) &&
           read_shape(request, arguments, error) &&
           (!request->spec->schedule_count || suits_schedules(request, arguments, error)) &&
           read_seconds(option_value(arguments, "seconds"), request, error) &&
           read_rate(option_value(arguments, "rate"), request, error);
}

static int bench(const struct spec *spec, const struct arguments *arguments) {
    struct bench_request request = {
        .spec = spec,
        .capture = arguments->operand_count > 1 ? arguments->operands[1] : NULL,
        .shape.frame_size = 1514,
        .runs = 1,
        .seconds = 2,
        .json = option_value(arguments, "json"),
    };
    struct error error;
    if (!read_request(&request, arguments, &error))
        return report(&error, EXIT_USAGE);
    const char *saved = option_value(arguments, "write");
    if (saved && !file_uses_allow_writing(spec->sources, saved, &error))
        return report(&error, EXIT_USAGE);
    bool ok = saved ? bench_save(&request, saved, &error) : bench_run(&request, &error);
    return ok ? EXIT_OK : report(&error, EXIT_RUNTIME);
}

const struct command bench_command = {
    .name = "bench",
    .operands = " SPEC [CAPTURE]",
    .min_operands = 1,
    .max_operands = 2,
    .summary = "Measure what this machine sustains with the spec.",
    .options = OPTIONS(
        {"frame-size", "N", "bytes in a generated frame, without the FCS, or imix (default: 1514)"},
        {"traffic", "http|mixed|one-flow|new-flows|requests|near-miss",
         "what is generated (default: http)"},
        {"flows", "N", "generate at least so many, over all queues (default: 100000)"},
        {"slot-size", "N", "start frames on multiples of so many bytes (default: 2048)"},
        {"memory", "host|gpu", "where the frames and rings are (default: host)"},
        {"rings", "plain|mlx5", "the ring format (default: mlx5 in GPU memory, else plain)"},
        {"queues", "N", "queues, each with a worker (default: what suits the device)"},
        {"seconds", "N", "the length of a trial (default: 2)"},
        {"runs", "N", "measure so many times, and give the median and the spread (default: 1)"},
        {"rate", "R", "offer this rate, such as 10Mpps or 40Gbit, and do not search"},
        {"write", "FILE", "save the generated frames as a capture, and measure nothing"},
        DEVICE_OPTION, {"json", NULL, "print one JSON object"}),
    .run = bench};
