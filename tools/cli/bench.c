#include "tools/bench/bench.h"

#include <stdlib.h>

#include "daemon/config/reader.h"
#include "tools/bench/tensors.h"
#include "tools/cli/command.h"

static double parse_seconds(const char *text) {
    char *end;
    double seconds = strtod(text, &end);
    if (*end || !(seconds >= 0.01 && seconds <= 86400))
        usage_error("--seconds cannot be %s; allowed: 0.01 to 86400", quoted(text).text);
    return seconds;
}

static struct speed parse_rate(const char *text) {
    struct speed rate;
    if (!parse_speed(text, &rate) || rate.per_second < (rate.in_bits ? 1e7 : 1e3) ||
        rate.per_second > (rate.in_bits ? 1e13 : 1e10))
        usage_error("--rate cannot be %s; allowed: 1kpps to 10Gpps, or 10Mbit to 10000Gbit",
                    quoted(text).text);
    return rate;
}

static u32 parse_frame_size(const char *text) {
    u64 size;
    if (word_index(text, WORDS("imix")) == 0)
        return FRAME_SIZE_IMIX;
    if (!parse_number(text, &size) || size < MIN_FRAME_SIZE || size > MAX_FRAME_SIZE)
        usage_error("--frame-size cannot be %s; allowed: a number from %d to %d, or imix",
                    quoted(text).text, MIN_FRAME_SIZE, MAX_FRAME_SIZE);
    return (u32)size;
}

static void refuse(const struct arguments *arguments, const char *const *names, const char *why) {
    for (; *names; names++)
        if (option_value(arguments, *names))
            usage_error("--%s %s", *names, why);
}

// --write defaults to fewer flows, since other programs read the capture many times over.
static void read_shape(struct bench_request *request, const struct arguments *arguments) {
    enum { MIN_SLOT_BYTES = 64, MAX_FLOWS = 10000000, WRITTEN_FLOWS_EACH = 1600 };
    struct traffic_shape *shape = &request->shape;
    const char *frame_size = option_value(arguments, "frame-size");
    u32 usual_flows = option_value(arguments, "write")
                          ? WRITTEN_FLOWS_EACH * max_u32(request->queues, 1)
                          : USUAL_FLOWS;
    shape->kind = option_choice(arguments, "traffic", traffic_kind_names, TRAFFIC_HTTP);
    shape->frame_size = frame_size ? parse_frame_size(frame_size) : 1514;
    shape->flows = option_number(arguments, "flows", 1, MAX_FLOWS, usual_flows);
    u32 slot_bytes = option_number(arguments, "slot-size", MIN_SLOT_BYTES, TRAFFIC_SLOT_BYTES,
                                   TRAFFIC_SLOT_BYTES);
    shape->slot_shift = lowest_bit(slot_bytes);
    if (slot_bytes != 1U << shape->slot_shift)
        usage_error("--slot-size must be a power of two, and %u is none", slot_bytes);
    if ((shape->kind == TRAFFIC_NEW_FLOWS || shape->kind == TRAFFIC_REQUESTS) &&
        shape->frame_size < MIN_WHOLE_MESSAGE_FRAME_SIZE)
        usage_error("--traffic %s has whole messages in its frames, and needs a --frame-size of "
                    "at least %d",
                    traffic_kind_names[shape->kind], MIN_WHOLE_MESSAGE_FRAME_SIZE);
    if (shape->kind == TRAFFIC_NEW_FLOWS && request->mlx5_rings)
        usage_error("--traffic new-flows needs plain rings, whose threads renew each frame");
    if (traffic_is_udp(shape->kind)) {
        refuse(arguments, WORDS("frame-size"), "cannot go with --traffic dns or quic");
        shape->frame_size = shape->kind == TRAFFIC_DNS ? DNS_FRAME_SIZE : QUIC_FRAME_SIZE;
    }
    if (shape->kind == TRAFFIC_ONE_FLOW)
        refuse(arguments, WORDS("flows"), "cannot go with --traffic one-flow");
}

static void check_for_schedules(const struct traffic_shape *shape,
                                const struct arguments *arguments) {
    const char *why = "cannot go with a spec that has a schedule, which is timed on eCPRI frames; "
                      "to measure the rate instead, leave the schedules out of a copy of it";
    if (shape->frame_size == FRAME_SIZE_IMIX)
        usage_error("--frame-size imix %s", why);
    refuse(arguments, WORDS("flows", "slot-size", "runs", "write"), why);
}

static void read_options(struct bench_request *request, const struct arguments *arguments) {
    enum { MAX_QUEUES = 256, MAX_RUNS = 99 };
    request->gpu_memory = option_choice(arguments, "memory", WORDS("host", "gpu"), false);
    request->mlx5_rings =
        option_choice(arguments, "rings", WORDS("plain", "mlx5"), request->gpu_memory);
    if (request->gpu_memory && !request->mlx5_rings)
        usage_error("only mlx5 rings can be in GPU memory, since CPU threads serve plain ones");
    if (request->capture)
        refuse(arguments, WORDS("frame-size", "traffic", "flows", "write"),
               "is for generated frames, and cannot go with a capture");
    request->device = option_device(arguments);
    request->device.multiprocessors =
        option_number(arguments, "multiprocessors", 3, 1024, request->device.multiprocessors);
    request->queues = option_number(arguments, "queues", 1, MAX_QUEUES, 0);
    request->runs = option_number(arguments, "runs", 1, MAX_RUNS, 1);
    read_shape(request, arguments);
    if (request->spec->schedule_count)
        check_for_schedules(&request->shape, arguments);
    const char *seconds = option_value(arguments, "seconds");
    const char *rate = option_value(arguments, "rate");
    request->seconds = seconds ? parse_seconds(seconds) : 2;
    request->rate = rate ? parse_rate(rate) : (struct speed){0};
    request->json = option_value(arguments, "json");
}

static int bench_assembling(const struct bench_request *request,
                            const struct arguments *arguments) {
    const char *why =
        "cannot go with a spec that assembles, which is measured on one flow of its own packets";
    struct error error;
    refuse(arguments,
           WORDS("frame-size", "traffic", "flows", "slot-size", "memory", "rings", "queues", "runs",
                 "write"),
           why);
    if (request->capture)
        usage_error("a capture %s", why);
    return bench_tensors(request, option_value(arguments, "runtime-dir"), &error)
               ? EXIT_OK
               : report(&error, EXIT_RUNTIME);
}

static int bench(const struct arguments *arguments) {
    struct bench_request request = {.spec = arguments->spec, .capture = arguments->operands[1]};
    read_options(&request, arguments);
    if (bench_is_of_tensors(request.spec))
        return bench_assembling(&request, arguments);
    refuse(arguments, WORDS("runtime-dir"), "is for a spec whose first pipeline ends in assemble");
    struct error error;
    const char *saved = option_value(arguments, "write");
    if (saved && !file_uses_allow_writing(request.spec->sources, saved, &error))
        return report(&error, EXIT_USAGE);
    bool ok = saved ? bench_save(&request, saved, &error) : bench_run(&request, &error);
    return ok ? EXIT_OK : report(&error, EXIT_RUNTIME);
}

const struct command bench_command = {
    .name = "bench",
    .operands = " SPEC [CAPTURE]",
    .summary = "Measure what this machine sustains with the spec.",
    .options = OPTIONS(
        {"frame-size", "N", "bytes in a generated frame, without the FCS, or imix (default: 1514)"},
        {"traffic", "http|mixed|one-flow|new-flows|requests|near-miss|two-way|dns|quic",
         "what is generated (default: http)"},
        {"flows", "N", "generate at least so many, over all queues (default: 100000)"},
        {"slot-size", "N", "start frames on multiples of so many bytes (default: 2048)"},
        {"memory", "host|gpu", "where the frames and rings are (default: host)"},
        {"rings", "plain|mlx5", "the ring format (default: mlx5 in GPU memory, else plain)"},
        {"queues", "N", "queues, each with a worker (default: what suits the device)"},
        {"multiprocessors", "N", "the most of the GPU to take (default: as in the spec)"},
        {"seconds", "N", "the length of a trial (default: 2)"},
        {"runs", "N", "measure so many times, and give the median and the spread (default: 1)"},
        {"rate", "R", "offer this rate, such as 10Mpps or 40Gbit, and do not search"},
        {"write", "FILE", "save the generated frames as a capture, and measure nothing"},
        {"runtime-dir", "DIR", "for assemble: wait there for a consumer, and lend it the blocks"},
        SET_OPTION, DEVICE_OPTION, {"json", NULL, "print one JSON object"}),
    .run = bench};
