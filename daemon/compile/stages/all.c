#include "daemon/compile/stages/all.h"

#include <pthread.h>

#include "daemon/compile/stages/own.h"

#define X(name) extern const struct stage_type name##_type;
STAGES(X)
#undef X

#define X(name) [STAGE_##name] = &name##_type,
static const struct stage_type *types[STAGE_KIND_COUNT + GW_MAX_OWN_STAGES + 1] = {STAGES(X)};
#undef X

static void add_own_types(void) {
    for (u32 i = 0; gw_own_stages[i].name; i++)
        types[STAGE_KIND_COUNT + i] = own_type_make(i);
}

const struct stage_type *const *stage_types(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, add_own_types);
    return types;
}
