#include "daemon/engine/device.h"

#include <stdio.h>
#include <string.h>

#include "daemon/base/words.h"
#include "daemon/engine/gpu.h"

static void describe_cpu(struct device *device) {
    enum { MAX_THREADS = 1024 };
    device->kind = DEVICE_CPU;
    device->capacity = MAX_THREADS;
    snprintf(device->name, sizeof device->name, "CPU");
    FILE *info = fopen("/proc/cpuinfo", "re");
    if (!info)
        return;
    for (char line[512]; fgets(line, sizeof line, info);)
        if (sscanf(line, "model name : %255[^\n]", device->name) == 1)
            break;
    fclose(info);
}

bool device_choose(struct device_request request, struct device *device, struct error *error) {
    *device = (struct device){0};
    bool found_gpu = request.kind != DEVICE_CPU && gpu_find(request, device, error);
    if (!found_gpu && request.kind == DEVICE_GPU)
        return fail_within(error, "no usable GPU");
    if (!found_gpu)
        describe_cpu(device);
    if (request.kind != DEVICE_AUTO)
        fail(&device->why, "as asked");
    else if (found_gpu)
        fail(&device->why, "auto found a usable GPU");
    else
        fail(&device->why, "auto found no usable GPU: %s", error->text);
    device->layout = request.layout;
    device->max_workers = device->capacity / layout_parts_on_device(request.layout);
    return device_has_room(device, 1, error);
}

bool device_has_room(const struct device *device, u32 workers, struct error *error) {
    return workers <= device->max_workers ||
           fail(error, "the queues need %u %s at once, but this device can run %u",
                workers * layout_parts_on_device(device->layout),
                device->kind == DEVICE_GPU ? "blocks" : "threads", device->capacity);
}

const char *device_kind_name(const struct device *device) {
    return device_kind_names[device->kind];
}

void device_announce(const struct device *device) {
    log_info("device %s (%s): %s", device_kind_name(device), device->name, device->why.text);
}
