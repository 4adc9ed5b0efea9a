#include "tools/bringup/bringup.h"

#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "daemon/base/files.h"
#include "daemon/base/version.h"
#include "lib/mlx5/nic.h"

// Each adds one thing to the layer before it.
static const struct layer layers[] = {
    {"CPU engine, host memory", .host_memory = true},
    {"CPU engine, sending on time", .host_memory = true, .timed = true},
    {"GPU engine, host memory, CPU doorbell", true, .host_memory = true, .cpu_doorbell = true},
    {"GPU engine, GPU memory, CPU doorbell", true, .cpu_doorbell = true},
    {"GPU engine, GPU memory, GPU doorbell", true},
    {"GPU engine, sending on time", true, .timed = true},
};

static void print_file(const char *label, const char *directory, const char *name) {
    char path[512];
    struct vector text = {0};
    snprintf(path, sizeof path, "%s/%s", directory, name);
    if (file_read_all(path, &text))
        printf("  %s: %.*s\n", label, (int)strcspn(text.data, "\n"), (char *)text.data);
    vector_free(&text);
}

static void print_machine(const struct device *device) {
    struct utsname system;
    uname(&system);
    printf("gpuwire " GPUWIRE_VERSION " bring-up, on Linux %s (%s), as user %u\n", system.release,
           system.machine, geteuid());
    printf("  device: %s (%s)\n", device->name, device->why.text);
    print_file("NVIDIA driver", "/proc/driver/nvidia", "version");
    print_file("nvidia-peermem", "/sys/module/nvidia_peermem", "version");
}

static bool describe_interface(const char *interface, bool *waits_on_time) {
    struct nic nic = {.warn = log_warning};
    struct error error;
    bool ok = nic_open(&nic, interface, &error);
    if (ok) {
        const char *directory = nic.context->device->ibdev_path;
        printf("PASS  %s is %s\n", interface, nic.name);
        print_file("model", directory, "hca_type");
        print_file("firmware", directory, "fw_ver");
        print_file("PCIe link", directory, "device/current_link_speed");
        print_file("NUMA node", directory, "device/numa_node");
        printf("  rings of up to %u, %s clock, %s on time, %s inline headers\n",
               1U << nic.can.log_max_ring, nic.can.real_time ? "real-time" : "free-running",
               nic.can.waits_on_time ? "sends" : "does not send",
               nic.can.needs_inline ? "needs" : "needs no");
    } else {
        printf("FAIL  %s: %s\n", interface, error.text);
    }
    *waits_on_time = nic.can.waits_on_time;
    nic_close(&nic);
    return ok;
}

int bringup_run(char *const *interfaces, u32 frames, struct device_request request) {
    struct device best;
    struct device cpu;
    struct error error;
    if (!device_choose(request, &best, &error) ||
        !device_choose((struct device_request){.kind = DEVICE_CPU}, &cpu, &error))
        return report(&error, EXIT_RUNTIME);
    setvbuf(stdout, NULL, _IOLBF, 0); // so that the report keeps its order with the log
    print_machine(&best);
    bool waits_on_time;
    bool found = describe_interface(interfaces[0], &waits_on_time);
    found &= describe_interface(interfaces[1], &(bool){false});

    u32 failures = !found;
    for (const struct layer *layer = layers; layer < layers + COUNT_OF(layers); layer++) {
        const char *skipped = NULL;
        if (!found)
            skipped = "an interface could not be opened";
        else if (layer->on_gpu && best.kind != DEVICE_GPU)
            skipped = "no GPU is in use";
        else if (layer->timed && !waits_on_time)
            skipped = "the NIC cannot";
        if (skipped) {
            printf("SKIP  %s: %s\n", layer->name, skipped);
            continue;
        }
        bool ok = probe_layer(interfaces, frames, layer, layer->on_gpu ? &best : &cpu, &error);
        printf("%s  %s: %s\n", ok ? "PASS" : "FAIL", layer->name, error.text);
        failures += !ok;
    }
    return failures ? EXIT_RUNTIME : EXIT_OK;
}
