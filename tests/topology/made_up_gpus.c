// Takes the place of CUDA's list of GPUs. MADE_UP_GPUS holds a word for each: its PCI address, and
// after a comma any of "old" (unusable), "busy" (cannot be opened), "unordered" and "no-dmabuf".
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/engine/gpu.h"

bool made_up_list(struct vector *gpus, struct error *error) __asm__("__wrap_gpu_list");
bool made_up_find(struct device_request request, struct device *device,
                  struct error *error) __asm__("__wrap_gpu_find");
bool made_up_exports_dmabuf(u32 number) __asm__("__wrap_gpu_exports_dmabuf");

bool made_up_list(struct vector *gpus, struct error *error) {
    const char *words = getenv("MADE_UP_GPUS");
    char word[100];
    int length;
    for (u32 number = 0; words && sscanf(words, "%99s%n", word, &length) == 1; words += length) {
        struct gpu_facts gpu = {number++, .usable = !strstr(word, "old"),
                                .why_not = {"it is too old"},
                                .orders_device_writes = !strstr(word, "unordered")};
        snprintf(gpu.name, sizeof gpu.name, "made-up %s", word);
        sscanf(word, "%15[^,]", gpu.address);
        vector_append(gpus, &gpu, sizeof gpu);
    }
    return gpus->length || fail(error, "no NVIDIA driver is installed");
}

bool made_up_find(struct device_request request, struct device *device, struct error *error) {
    struct vector gpus = {0};
    made_up_list(&gpus, error);
    const struct gpu_facts *all = gpus.data;
    bool found = false;
    for (u32 i = 0; !found && i < VECTOR_COUNT(&gpus, struct gpu_facts); i++) {
        found = (!request.numbered || request.number == i) && all[i].usable &&
                !strstr(all[i].name, "busy");
        if (found) {
            *device = (struct device){DEVICE_GPU, i, .capacity = 100};
            memcpy(device->name, all[i].name, sizeof device->name);
        }
    }
    vector_free(&gpus);
    return found || fail(error, "no made-up GPU can be opened");
}

bool made_up_exports_dmabuf(u32 number) {
    struct vector gpus = {0};
    struct error error;
    made_up_list(&gpus, &error);
    const struct gpu_facts *all = gpus.data;
    bool exports = all && !strstr(all[number].name, "no-dmabuf");
    vector_free(&gpus);
    return exports;
}
