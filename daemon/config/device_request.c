#include "daemon/config/device_request.h"

#include <strings.h>

#include "daemon/base/words.h"

const char *const layout_names[] = {
    [LAYOUT_FUSED] = "fused", [LAYOUT_SPLIT] = "split", [LAYOUT_CPU_RECEIVE] = "cpu_receive", NULL};

const char *const device_kind_names[] = {
    [DEVICE_AUTO] = "auto", [DEVICE_CPU] = "cpu", [DEVICE_GPU] = "gpu", NULL};

bool device_parse(const char *text, struct device_request *request, struct error *error) {
    int kind = word_index(text, device_kind_names);
    u64 number = 0;
    if (kind < 0 &&
        !(strncasecmp(text, "gpu:", 4) == 0 && parse_number(text + 4, &number) && number < 1024))
        return fail(error, "device cannot be %s; allowed: auto, cpu, gpu or gpu:N",
                    quoted(text).text);
    request->kind = kind < 0 ? DEVICE_GPU : kind;
    request->numbered = kind < 0;
    request->number = number;
    return true;
}
