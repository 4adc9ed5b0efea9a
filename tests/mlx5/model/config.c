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
};

static void load_device(struct device *device, json_t *settings) {
    *device = defaults;
    json_error_t error;
    if (json_unpack_ex(settings, &error, JSON_STRICT,
                       "{s:s s?s s?s s?s s?s s?s s?I s?I s?I s?b s?b s?b s?b s?b s?b s?b s?b s?b}",
                       "interface", &device->interface, "wire", &device->wire_name, "read",
                       &device->read_path, "write", &device->write_path, "cable",
                       &device->cable_name, "pause_file", &device->pause_file, "laps",
                       &device->laps, "rx_error_every", &device->rx_error_every, "tx_error_every",
                       &device->tx_error_every, "lossy", &device->lossy, "inline",
                       &device->needs_inline, "wait_on_time", &device->wait_on_time,
                       "real_time_clock", &device->real_time_clock, "q_counters",
                       &device->q_counters, "dmabuf", &device->dmabuf, "peermem", &device->peermem,
                       "nc_uar", &device->nc_uar, "pre_hopper", &device->pre_hopper) != 0)
        fatal("device %u: %s", model.device_count, error.text);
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
