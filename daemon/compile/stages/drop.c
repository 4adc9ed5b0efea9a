#include "daemon/compile/stage_type.h"

static u32 build_drop(struct stage_build *build) {
    (void)build;
    return 0;
}

const struct stage_type drop_type = {"drop", (const char *const[]){NULL}, true, build_drop};
