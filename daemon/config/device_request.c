#include "daemon/config/device_request.h"

#include <strings.h>

#include "daemon/base/words.h"

const char *const layout_names[] = {
    [LAYOUT_FUSED] = "fused", [LAYOUT_SPLIT] = "split", [LAYOUT_CPU_RECEIVE] = "cpu_receive", NULL};

const char *const device_kind_names[] = {
    [DEVICE_AUTO] = "auto", [DEVICE_CPU] = "cpu", [DEVICE_GPU] = "gpu", NULL};

bool device_parse(const char *text, struct device_request *request, struct error *error) {
    int kind = word_index(text, device_kind_names);
    u64 number;
    if (kind >= 0)
        *request = (struct device_request){.kind = kind, .layout = request->layout};
    else if (strncasecmp(text, "gpu:", 4) == 0 && parse_number(text + 4, &number) && number < 1024)
        *request = (struct device_request){
            .kind = DEVICE_GPU, .numbered = true, .number = number, .layout = request->layout};
    else
        return fail(error, "device cannot be %s; allowed: auto, cpu, gpu or gpu:N",
                    quoted(text).text);
    return true;
}
