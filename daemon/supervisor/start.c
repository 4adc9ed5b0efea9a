#include "daemon/supervisor/start.h"

#include <sched.h>

#include "daemon/base/runtime_dir.h"
#include "daemon/compile/compile.h"
#include "daemon/config/file_access.h"
#include "daemon/config/list_copies.h"
#include "daemon/engine/restore.h"
#include "daemon/observe/consumers.h"
#include "daemon/observe/observer.h"
#include "daemon/ports/driver.h"
#include "daemon/ports/links.h"
#include "daemon/ports/parking.h"
#include "daemon/supervisor/boot.h"
#include "daemon/supervisor/predecessor.h"
#include "daemon/supervisor/sets.h"
#include "daemon/topology/placement.h"

static const struct spec *spec_of_generation(const void *context, u32 generation) {
    const struct daemon *daemon = context;
    if (daemon->spec->program->generation == generation)
        return daemon->spec;
    const struct spec *other = daemon->other_spec;
    return other && other->program->generation == generation ? other : NULL;
}

static void create_observer(struct daemon *daemon) {
    daemon->observer = observer_create((struct spec_lookup){spec_of_generation, daemon});
}

static bool create_engine(struct daemon *daemon, const char *runtime_dir, struct error *error) {
    struct queue_map *queue_map = &daemon->ports.queue_map;
    queue_map->supervised = queue_map->mirrored = true;
    for (u32 i = 0; i < daemon->spec->port_count; i++) {
        const struct port_spec *port = &daemon->spec->ports[i];
        if (port->driver->is_offline)
            continue;
        queue_map->port_ids[i] = mirror_port_id(port->name);
        queue_map->state_dir = runtime_dir;
    }
    daemon->engine = engine_create(&daemon->device, daemon->spec->program, queue_map, error);
    return daemon->engine;
}

// With the flows that an earlier daemon has saved.
static bool launch_engine(struct daemon *daemon, struct error *error) {
    struct queue_map *queue_map = &daemon->ports.queue_map;
    struct mirror_file file = {0};
    if (queue_map->state_dir)
        mirror_file_open(&file, queue_map->state_dir);
    struct saved_flows saved = restore_survey(&file);
    u32 ports = restore_ports(&saved, queue_map->port_ids);
    program_keep_flows(daemon->spec->program, ports);
    queue_map->saved = ports ? &saved : NULL;
    bool runs = engine_launch(daemon->engine, error);
    queue_map->saved = NULL;
    vector_free(&saved.slots);
    mirror_file_close(&file);
    if (!runs) {
        engine_free(daemon->engine);
        daemon->engine = NULL;
    }
    return runs;
}

static bool choose_device(struct daemon *daemon, struct device_request request,
                          struct error *error) {
    if (request.kind == DEVICE_CPU || boot_await_gpu(error))
        return placement_choose_device(daemon->spec, request, &daemon->device, error);
    daemon->device.kind = DEVICE_GPU;
    return device_fall_back(request, &daemon->device, error) || fail_within(error, "no usable GPU");
}

static void adopt_device(const struct daemon *daemon) {
    journal_add_field("GPUWIRE_DEVICE", device_kind_name(&daemon->device));
    device_announce(&daemon->device);
    placement_apply(daemon->spec, &daemon->device);
}

// Opens the ports and starts the engine on them, but lets no packet in. `by_device` tells whether
// the device may be the cause of a failure.
static bool start_on_device(struct daemon *daemon, const char *runtime_dir, bool *by_device,
                            struct error *error) {
    *by_device = port_sites_of(NULL, daemon->spec, &daemon->device).use_gpu_memory;
    if (!ports_open(&daemon->ports, daemon->spec, &daemon->device, error))
        return false;
    *by_device = false;
    if (!links_share(&daemon->ports, error) ||
        !observer_open(daemon->observer, daemon->spec, &daemon->ports.queue_map, error))
        return false;
    *by_device = true;
    return create_engine(daemon, runtime_dir, error) && launch_engine(daemon, error);
}

// The ports were sized and placed for the GPU, so everything is opened anew.
static bool start_on_cpu_instead(struct daemon *daemon, struct device_request request,
                                 const char *runtime_dir, const cpu_set_t *cpus,
                                 struct error *error) {
    struct device cpu = daemon->device;
    if (!device_fall_back(request, &cpu, error))
        return false;
    log_alarm("fallback", "%s", cpu.why.text);
    observer_stop(daemon->observer);
    ports_close(&daemon->ports, error);
    observer_close(daemon->observer);
    create_observer(daemon);
    daemon->device = cpu;
    sched_setaffinity(0, sizeof *cpus, cpus); // the CPU engine may not fit on the GPU's node
    adopt_device(daemon);
    return start_on_device(daemon, runtime_dir, &(bool){false}, error);
}

bool start_afresh(struct daemon *daemon, const struct daemon_options *options,
                  struct guardian *guardian, struct error *error) {
    create_observer(daemon);
    struct device_request request = options->device;
    const char *runtime_dir = options->runtime_dir;
    cpu_set_t cpus = {0};
    bool by_device;
    sched_getaffinity(0, sizeof cpus, &cpus);
    if (!choose_device(daemon, request, error))
        return false;
    adopt_device(daemon);
    daemon->runtime_dir = runtime_dir_claim(runtime_dir, error);
    if (daemon->runtime_dir < 0)
        return false;
    list_copies_save(daemon->spec, daemon->state_dir);
    if (!sets_attach(daemon->sets, daemon->spec, true, error))
        return false;
    guardian_arm(guardian);
    parking_end(daemon->runtime_dir);
    daemon->link_events = link_events_open(error);
    if (!daemon->link_events ||
        !(start_on_device(daemon, runtime_dir, &by_device, error) ||
          (by_device && start_on_cpu_instead(daemon, request, runtime_dir, &cpus, error))))
        return false;
    daemon->consumers = consumers_start(daemon->engine, runtime_dir, error);
    return daemon->consumers && ports_start(&daemon->ports, error);
}

// Packets wait on the rings from the binding until the engine runs, so all that can comes before or
// after. The kind of device stays, since a failure on another would come only after the traffic has
// stopped.
bool start_from(struct daemon *daemon, const struct daemon_options *options,
                const struct handover *handover, struct error *error) {
    create_observer(daemon);
    struct ports *ports = &daemon->ports;
    struct device_request request = options->device;
    if (request.kind == DEVICE_AUTO)
        request.kind = handover->on_gpu ? DEVICE_GPU : DEVICE_CPU;
    daemon->runtime_dir = handover->runtime_dir;
    if (!files_are_writable(daemon->spec->outputs, error) ||
        !placement_choose_device(daemon->spec, request, &daemon->device, error))
        return false;
    if (options->device.kind == DEVICE_AUTO)
        daemon->device.why = handover->why;
    adopt_device(daemon);
    list_copies_save(daemon->spec, daemon->state_dir);
    daemon->link_events = link_events_open(error);
    if (!daemon->link_events || !sets_attach(daemon->sets, daemon->spec, false, error) ||
        !ports_prepare(ports, daemon->spec, &daemon->device, &handover->takeover, error) ||
        (handover->channel >= 0 && !ports_adopt_sockets(ports, &handover->sockets, error)) ||
        !create_engine(daemon, options->runtime_dir, error) || !predecessor_await_queues(error))
        return false;
    ports_check_adopted(ports);
    if (!ports_open_queues(ports, error) || !predecessor_await_state(error) ||
        !sets_attach(daemon->sets, daemon->spec, true, error) || !links_share(ports, error) ||
        !observer_open(daemon->observer, daemon->spec, &ports->queue_map, error) ||
        !launch_engine(daemon, error) || !ports_start(ports, error))
        return false;
    daemon->consumers = consumers_start(daemon->engine, options->runtime_dir, error);
    return daemon->consumers;
}
