#include "daemon/compile/match.h"
#include "daemon/compile/stage_type.h"

static void read_match(const struct option_value *value) {
    struct builder *builder = ((struct stage_build *)value->context)->builder;
    const char *words = "";
    *(u32 *)value->field = match_compile(builder, value->node, &words);
    fprintf(builder->plan, "%s%s", *words ? " " : "", words);
}

static const struct config_option keys[] = {
    INCLUDE(spool_options),
    OPTION("match", "Which packets; by default all.", MAP(match_options),
           INTO(struct capture_options, match), .read = read_match),
    OPTION("snap_length", "Keep only this many bytes of each frame.", NUMBER(14, MAX_FRAME_BYTES),
           INTO(struct capture_options, snap_length)),
    {0},
};

static u32 build_capture(struct stage_build *build) {
    struct builder *builder = build->builder;
    struct taps_spec *taps = &builder->spec->taps;
    struct capture_options options = {.file =
                                          read_capture_file(builder->reader, taps, build->options),
                                      .snap_length = MAX_FRAME_BYTES};
    if (!stage_read_options(build, keys, &options))
        return 0;
    describe_spool(&taps->captures[options.file], builder->plan);
    if (options.snap_length < MAX_FRAME_BYTES)
        fprintf(builder->plan, ", %u bytes of each frame", options.snap_length);
    return builder_add(builder, &options, sizeof options);
}

const struct stage_type capture_type = {.name = "capture",
                                        .help = "Records frames as pcapng. The packet goes on.",
                                        .options = keys,
                                        .build = build_capture};
