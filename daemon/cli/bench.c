#include "daemon/bench/bench.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/units.h"
#include "daemon/bench/save.h"
#include "daemon/bench/timing.h"
#include "daemon/cli/command.h"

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

static bool read_request(struct bench_request *request, const struct arguments *arguments,
                         struct error *error) {
    enum { MOST_QUEUES = 256 };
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
    for (const char *const *name = WORDS("frame-size", "traffic", "write"); request->capture && *name;
         name++)
        if (option_value(arguments, *name))
            return fail(error, "--%s is for generated frames, and cannot go with a capture", *name);
    return option_choice(arguments, "traffic", WORDS("http", "mixed"), &request->traffic, error) &&
           option_device(arguments, request->spec, &request->device, error) &&
           option_number(arguments, "frame-size", LEAST_FRAME_SIZE, MOST_FRAME_SIZE,
                         &request->frame_size, error) &&
           option_number(arguments, "queues", 1, MOST_QUEUES, &request->queues, error) &&
           read_seconds(option_value(arguments, "seconds"), request, error) &&
           read_rate(option_value(arguments, "rate"), request, error);
}

static int bench(const struct spec *spec, const struct arguments *arguments) {
    struct bench_request request = {
        .spec = spec,
        .capture = arguments->operand_count > 1 ? arguments->operands[1] : NULL,
        .frame_size = 1514,
        .seconds = 2,
        .json = option_value(arguments, "json"),
    };
    struct error error;
    if (!read_request(&request, arguments, &error))
        return report(&error, EXIT_USAGE);
    if (option_value(arguments, "write"))
        return bench_save(&request, option_value(arguments, "write"));
    return spec->schedule_count ? timing_bench_run(&request) : bench_run(&request);
}

const struct command bench_command = {
    "bench",
    " SPEC [CAPTURE]",
    1,
    2,
    "Measure what this machine sustains with the spec.",
    OPTIONS({"frame-size", "N", "bytes in a generated frame, without the FCS (default: 1514)"},
            {"traffic", "http|mixed", "generate HTTP alone, or half TLS (default: http)"},
            {"memory", "host|gpu", "where the frames and rings are (default: host)"},
            {"rings", "plain|mlx5", "the ring format (default: mlx5 in GPU memory, else plain)"},
            {"queues", "N", "queues, each with a worker (default: what suits the device)"},
            {"seconds", "N", "the length of a trial (default: 2)"},
            {"rate", "R", "offer this rate, such as 10Mpps or 40Gbit, and do not search"},
            {"write", "FILE", "save the generated frames as a capture, and measure nothing"},
            DEVICE_OPTION, {"json", NULL, "print one JSON object"}),
    bench};
