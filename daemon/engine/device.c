#include "daemon/engine/device.h"

#include <stdio.h>
#include <string.h>

#include "daemon/base/words.h"
#include "daemon/engine/gpu.h"

static void describe_cpu(struct device *device) {
    enum { MAX_THREADS = 1024 };
    device->kind = DEVICE_CPU;
    device->places = MAX_THREADS;
    snprintf(device->name, sizeof device->name, "CPU");
    FILE *info = fopen("/proc/cpuinfo", "re");
    if (!info)
        return;
    for (char line[512]; fgets(line, sizeof line, info);)
        if (sscanf(line, "model name : %255[^\n]", device->name) == 1)
            break;
    fclose(info);
}

static bool find_device(struct device_request request, struct device *device, struct error *error) {
    *device = (struct device){0};
    if (request.kind != DEVICE_CPU && gpu_find(request, device, error)) {
        fail(&device->why, request.kind == DEVICE_GPU ? "as asked" : "auto found a usable GPU");
        return true;
    }
    if (request.kind == DEVICE_GPU)
        return fail_within(error, "no usable GPU");
    describe_cpu(device);
    if (request.kind == DEVICE_CPU)
        fail(&device->why, "as asked");
    else
        fail(&device->why, "auto found no usable GPU: %s", error->text);
    return true;
}

bool device_choose(struct device_request request, struct device *device, struct error *error) {
    if (!find_device(request, device, error))
        return false;
    device->layout = request.layout;
    device->max_workers = device->places / layout_parts_on_device(request.layout);
    return device_has_room(device, 1, error);
}

bool device_has_room(const struct device *device, u32 workers, struct error *error) {
    return workers <= device->max_workers ||
           fail(error, "the queues need %u %s at once, but this device can run %u",
                workers * layout_parts_on_device(device->layout),
                device->kind == DEVICE_GPU ? "blocks" : "threads", device->places);
}

const char *device_kind_name(const struct device *device) {
    return device_kind_names[device->kind];
}

void device_announce(const struct device *device) {
    log_info("device %s (%s): %s", device_kind_name(device), device->name, device->why.text);
}
