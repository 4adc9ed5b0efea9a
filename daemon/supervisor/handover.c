#include "daemon/supervisor/handover.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "daemon/base/memory_guard.h"

enum { VERSION = 1 };

#define HANDOVER_FORM "{s:i, s:i, s:i, s:b, s:o, s:o, s:i, s:I}"
#define PORT_FORM "{s:s, s:i, s:i, s:i, s:i, s:i, s:i, s:b, s:b, s:i, s:i, s:[i, i, i, i, i]}"

static json_t *encode_port(const struct port_legacy *port) {
    const struct xdp_legacy *xdp = &port->xdp;
    const struct ethtool_channels *channels = &xdp->old_channels;
    return json_pack(PORT_FORM, "interface", port->interface, "queues", port->queues, "mtu",
                     port->mtu, "mode", port->mode, "sockets", port->sockets, "link", xdp->link,
                     "native_error", xdp->native_error, "was_down", xdp->was_down,
                     "channels_changed", xdp->channels_changed, "old_mtu", xdp->old_mtu,
                     "offloads_cleared", xdp->offloads_cleared, "old_channels", channels->rx_count,
                     channels->tx_count, channels->other_count, channels->combined_count,
                     channels->max_combined);
}

static bool decode_port(json_t *json, struct port_legacy *port) {
    struct xdp_legacy *xdp = &port->xdp;
    struct ethtool_channels *channels = &xdp->old_channels;
    const char *interface;
    int was_down;
    int channels_changed;
    if (json_unpack(json, PORT_FORM, "interface", &interface, "queues", &port->queues, "mtu",
                    &port->mtu, "mode", &port->mode, "sockets", &port->sockets, "link", &xdp->link,
                    "native_error", &xdp->native_error, "was_down", &was_down, "channels_changed",
                    &channels_changed, "old_mtu", &xdp->old_mtu, "offloads_cleared",
                    &xdp->offloads_cleared, "old_channels", &channels->rx_count,
                    &channels->tx_count, &channels->other_count, &channels->combined_count,
                    &channels->max_combined) != 0)
        return false;
    snprintf(port->interface, sizeof port->interface, "%s", interface);
    xdp->was_down = was_down;
    xdp->channels_changed = channels_changed;
    return true;
}

char *handover_encode(const struct handover *handover) {
    json_t *ports = json_array();
    for (u32 i = 0; i < handover->takeover.count; i++)
        json_array_append_new(ports, encode_port(&handover->takeover.ports[i]));
    const struct passed_sockets *sockets = &handover->sockets;
    json_t *fds = json_array();
    for (u32 i = 0; i < sockets->count; i++)
        json_array_append_new(fds, json_integer(sockets->fds[i]));
    json_t *whole =
        json_pack(HANDOVER_FORM, "version", VERSION, "channel", handover->channel, "runtime_dir",
                  handover->runtime_dir, "on_gpu", handover->on_gpu, "ports", ports, "sockets", fds,
                  "pool", sockets->pool, "layout", (json_int_t)sockets->layout);
    json_object_set_new(whole, "why", json_string(handover->why.text));
    char *json = json_dumps(whole, JSON_COMPACT);
    char *text = NULL;
    if (!json || asprintf(&text, HANDOVER_VARIABLE "=%s", json) < 0)
        memory_exhausted();
    free(json);
    json_decref(whole);
    return text;
}

bool handover_decode(const char *json, struct handover *handover, struct error *error) {
    json_t *whole = json_loads(json, 0, NULL);
    json_t *ports = NULL;
    json_t *fds = NULL;
    json_int_t layout = 0;
    struct passed_sockets *sockets = &handover->sockets;
    int version = 0;
    int on_gpu = 0;
    bool sound =
        json_unpack(whole, HANDOVER_FORM, "version", &version, "channel", &handover->channel,
                    "runtime_dir", &handover->runtime_dir, "on_gpu", &on_gpu, "ports", &ports,
                    "sockets", &fds, "pool", &sockets->pool, "layout", &layout) == 0 &&
        version == VERSION && json_array_size(ports) <= MAX_PORTS &&
        json_array_size(fds) <= COUNT_OF(sockets->fds);
    const char *why = json_string_value(json_object_get(whole, "why"));
    fail(&handover->why, "%s", why ? why : "as before the upgrade");
    handover->on_gpu = on_gpu;
    sockets->layout = layout;
    sockets->count = sound ? json_array_size(fds) : 0;
    for (u32 i = 0; i < sockets->count; i++)
        sockets->fds[i] = (int)json_integer_value(json_array_get(fds, i));
    handover->takeover.count = sound ? json_array_size(ports) : 0;
    for (u32 i = 0; sound && i < handover->takeover.count; i++)
        sound = decode_port(json_array_get(ports, i), &handover->takeover.ports[i]);
    json_decref(whole);
    return sound || fail(error, "this release cannot take over from the running one; restart");
}

void handover_send(int channel, enum handover_step step, const char *text) {
    char message[1 + sizeof(struct error)];
    snprintf(message, sizeof message, "%c%s", step, text ? text : "");
    send(channel, message, strlen(message), MSG_NOSIGNAL);
}

enum handover_step handover_receive(int channel, struct error *text) {
    char message[1 + sizeof *text] = {0};
    if (recv(channel, message, sizeof message - 1, 0) > 1)
        fail(text, "%s", message + 1);
    return (enum handover_step)(u8)message[0];
}
