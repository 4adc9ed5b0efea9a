// Reads the file that MLX5_MODEL names.
#include "tests/mlx5/model/model.h"

#include <jansson.h>
#include <net/if.h>

// Never released: the settings point into it.
__attribute__((used)) static json_t *document;

static const struct device defaults = {
    .laps = 1,
    .wait_on_time = true,
    .real_time_clock = true,
    .q_counters = true,
    .dmabuf = true,
    .peermem = true,
    .nc_uar = true,
    .multi_packet = true,
    .compression = true,
};

#define KEY(name, member, format) {name, "{s?" format "}", offsetof(struct device, member)}

static const struct key {
    const char *name, *format;
    size_t offset;
} keys[] = {
    KEY("interface", interface, "s"),
    KEY("wire", wire_name, "s"),
    KEY("read", read_path, "s"),
    KEY("write", write_path, "s"),
    KEY("cable", cable_name, "s"),
    KEY("pause_file", pause_file, "s"),
    KEY("reset_file", reset_file, "s"),
    KEY("laps", laps, "I"),
    KEY("rx_error_every", rx_error_every, "I"),
    KEY("tx_error_every", tx_error_every, "I"),
    KEY("clock_ahead_ms", clock_ahead_ms, "I"),
    KEY("clock_ppm", clock_ppm, "I"),
    KEY("lossy", lossy, "b"),
    KEY("inline", needs_inline, "b"),
    KEY("wait_on_time", wait_on_time, "b"),
    KEY("real_time_clock", real_time_clock, "b"),
    KEY("free_running_sends", free_running_sends, "b"),
    KEY("q_counters", q_counters, "b"),
    KEY("dmabuf", dmabuf, "b"),
    KEY("peermem", peermem, "b"),
    KEY("nc_uar", nc_uar, "b"),
    KEY("pre_hopper", pre_hopper, "b"),
    KEY("silent", silent, "b"),
    KEY("fails_before_reset", fails_before_reset, "b"),
    KEY("pause_frames", pause_frames, "b"),
    KEY("multi_packet", multi_packet, "b"),
    KEY("compression", compression, "b"),
};

static void load_device(struct device *device, json_t *settings) {
    *device = defaults;
    json_error_t error;
    size_t known = 0;
    for (const struct key *key = keys; key < keys + COUNT_OF(keys); key++) {
        if (json_unpack_ex(settings, &error, 0, key->format, key->name,
                           (char *)device + key->offset) != 0)
            fatal("device %u: %s: %s", model.device_count, key->name, error.text);
        known += json_object_get(settings, key->name) != NULL;
    }
    if (known != json_object_size(settings) || !device->interface)
        fatal("device %u has an unknown key, or no interface", model.device_count);
    if (strlen(device->interface) >= IFNAMSIZ || strchr(device->interface, '/'))
        fatal("\"%s\" is not an interface name", device->interface);
    if (device->laps < 1 || device->rx_error_every < 0 || device->tx_error_every < 0)
        fatal("%s: laps start at 1, and error intervals at 0", device->interface);
}

static struct device *device_named(const char *interface) {
    FOR_EACH_DEVICE (device)
        if (strcmp(device->interface, interface) == 0)
            return device;
    fatal("no device has the interface \"%s\"", interface);
}

static void connect_cables(void) {
    FOR_EACH_DEVICE (device) {
        if (device_named(device->interface) != device)
            fatal("two devices have the interface \"%s\"", device->interface);
        if (device->cable_name)
            device->cable = device_named(device->cable_name);
    }
}

void config_load(void) {
    const char *path = getenv("MLX5_MODEL");
    if (!path)
        fatal("MLX5_MODEL must hold the path of a configuration file");
    json_error_t error;
    json_t *devices;
    model.seed = 1;
    model.delays = true;
    document = json_load_file(path, JSON_REJECT_DUPLICATES, &error);
    if (!document || json_unpack_ex(document, &error, JSON_STRICT, "{s:o s?I s?b s?I s?s s?s}",
                                    "devices", &devices, "seed", &model.seed, "delays",
                                    &model.delays, "fail_call", &model.fail_call, "start_file",
                                    &model.start_file, "report", &model.report_path) != 0)
        fatal("%s: %s", path, error.text);
    if (!json_is_array(devices) || json_array_size(devices) > MOST_DEVICES)
        fatal("%s: \"devices\" must be a list of at most %d", path, MOST_DEVICES);
    for (; model.device_count < json_array_size(devices); model.device_count++)
        load_device(&model.devices[model.device_count],
                    json_array_get(devices, model.device_count));
    connect_cables();
}
