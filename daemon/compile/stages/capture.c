#include "daemon/compile/match.h"
#include "daemon/compile/stage_type.h"

enum { LEAST_SNAP_LENGTH = 14 };

static u32 build_capture(struct stage_build *build) {
    struct builder *builder = build->builder;
    struct reader *reader = builder->reader;
    struct taps_spec *taps = &builder->spec->taps;
    const struct node *match = node_get(build->options, "match");
    const char *words = "";
    struct capture_options options;
    options.file = read_capture_file(reader, taps, build->options);
    options.snap_length = read_number(reader, build->options, "snap_length", LEAST_SNAP_LENGTH,
                                      MAX_FRAME_BYTES, MAX_FRAME_BYTES);
    read_keys(reader, match, "match", match_keys, NULL);
    options.match = match_compile(builder, match, &words);
    if (reader->failed)
        return 0;
    fprintf(builder->plan, "%s%s", *words ? " " : "", words);
    describe_spool(&taps->captures[options.file], builder->plan);
    if (options.snap_length < MAX_FRAME_BYTES)
        fprintf(builder->plan, ", %u bytes of each frame", options.snap_length);
    return builder_add(builder, &options, sizeof options);
}

const struct stage_type capture_type = {"capture", WORDS(SPOOL_KEYS, "match", "snap_length"), false,
                                        build_capture};
