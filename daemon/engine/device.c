#include "daemon/engine/device.h"

#include <stdio.h>
#include <string.h>

#include "daemon/base/words.h"
#include "daemon/engine/gpu.h"
#include "kernels/proto/protocols.h"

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
    if (found_gpu) {
        device->all_multiprocessors = device->capacity + 1;
        device->uses_capacity = request.multiprocessors;
        if (request.multiprocessors)
            device->capacity = min_u32(device->capacity, request.multiprocessors - 1);
        if (request.layout.kind == LAYOUT_FUSED)
            device->layout.processors = 1;
    }
    device->max_workers = device->capacity / layout_parts_on_device(device->layout);
    return device_has_room(device, 1, error) || device_fall_back(request, device, error);
}

bool device_fall_back(struct device_request request, struct device *device,
                      const struct error *cause) {
    if (request.kind != DEVICE_AUTO || device->kind != DEVICE_GPU)
        return false;
    *device = (struct device){.layout = request.layout};
    describe_cpu(device);
    device->max_workers = device->capacity / layout_parts_on_device(device->layout);
    fail(&device->why, "auto could not start on the GPU: %s", cause->text);
    return true;
}

bool device_has_room(const struct device *device, u32 workers, struct error *error) {
    return workers <= device->max_workers ||
           fail(error, "the queues need %u %s at once, but %s %u",
                workers * layout_parts_on_device(device->layout),
                device->kind == DEVICE_GPU ? "blocks" : "threads",
                device->uses_capacity ? "'multiprocessors' leaves room for" : "this device can run",
                device->capacity);
}

// Enough for a link full of the shortest frames, by the rates in docs/performance.md.
static u32 processors_for_100_gbits(const struct program *program) {
    enum { STATELESS = 12, WITH_STATE = 56, WITH_FLOWS = 120 };
    if (program->needs_flows)
        return WITH_FLOWS;
    return program->connection_counters ? WITH_STATE : STATELESS;
}

// One block's reads and writes across PCIe limit it to about 100 Mpps. Only a large ring can be
// that fast, and for a small one the buffers between the two blocks would be many. Sensors send few
// and long packets, so with tensors a second block is better spent on reading those. Nor do a few
// processors that search get near that rate.
static bool needs_ends_apart(const struct program *program, const struct queue_map *queue_map,
                             u32 processors) {
    enum {
        LEAST_PROCESSORS = 12,
        LEAST_WITH_TENSORS = 24,
        LEAST_WITH_SEARCH = 48,
        LEAST_SLOTS = 8192
    };
    u32 least = program->block_ring_count ? LEAST_WITH_TENSORS : LEAST_PROCESSORS;
    least = program->searches ? LEAST_WITH_SEARCH : least;
    const struct worker_config *first = &queue_map->configs[0];
    return processors >= least && gw_raw_capacity(&first->queues[0]) >= LEAST_SLOTS;
}

static bool reads_quic(const struct program *program) {
    for (u32 i = 0; i < MAX_PIPELINES; i++)
        if (program->pipelines[i].stream_filters[MESSAGE_TLS])
            return true;
    return false;
}

// A reader's work grows with the bytes that it searches or decrypts. Without flows, a few owners
// stand by in case a reload adds a filter: only one beside tensors, whose consumers want the rest
// of the GPU.
static u32 owners_among(u32 processors, const struct program *program) {
    if (!program->needs_flows)
        return program->block_ring_count ? 1 : max_u32(processors / 4, 1);
    if (program->searches)
        return max_u32(processors * 2 / 5, 1);
    return reads_quic(program) ? max_u32(processors / 2, 1) : processors * 5 / 6;
}

static u32 fused_processors(const struct device *device, const struct program *program,
                            const struct queue_map *queue_map) {
    u32 workers = queue_map->worker_count;
    u32 timers = queue_map->clock && !queue_map->repeatable;
    u32 allowed = max_u32((device->capacity - timers) / workers, 2) - 1;
    u64 each = processors_for_100_gbits(program);
    u32 needed = (each * queue_map->gbits + 100ULL * workers - 1) / (100ULL * workers);
    allowed = min_u32(allowed, MAX_PROCESSORS);
    return device->uses_capacity ? allowed : min_u32(allowed, max_u32(needed, 2));
}

// What is left of a multiprocessor's memory is its L1 cache. That holds the threads' stacks and the
// loads in flight, so the rate at which a block reads across PCIe grows with it. An H100 sets aside
// 132, 164, 196 or 228 KiB, of which a little over 1 KiB is not for the area.
static u32 shared_bytes_for(const struct program *program) {
    enum { USUAL_BYTES = 130 * 1024, FOR_LONG_FRAMES = 162 * 1024, MOST_BYTES = 194 * 1024 };
    if (program->searches || program->rdma_ring)
        return MOST_BYTES;
    return program->block_ring_count || reads_quic(program) ? FOR_LONG_FRAMES : USUAL_BYTES;
}

// CPU threads are few, so each does everything.
struct layout device_layout_for(const struct device *device, const struct program *program,
                                const struct queue_map *queue_map) {
    struct layout layout = device->layout;
    if (device->kind == DEVICE_GPU && layout.kind == LAYOUT_FUSED) {
        layout.processors = fused_processors(device, program, queue_map);
        layout.ends_apart = needs_ends_apart(program, queue_map, layout.processors);
        layout.processors -= layout.ends_apart;
    }
    layout.shared_bytes = min_u32(device->shared_bytes, shared_bytes_for(program));
    layout.readers = layout.owners = layout.processors;
    if (!program->needs_flows && !queue_map->supervised) {
        layout.owners = 0;
    } else if (device->kind == DEVICE_GPU && layout.processors > 1) {
        layout.owners = owners_among(layout.processors, program);
        layout.readers = layout.processors - layout.owners;
        // Readers load the filter at a barrier, which the sequencer cannot have.
        layout.searches = program->searches && !program->rdma_ring;
    }
    return layout;
}

const char *device_kind_name(const struct device *device) {
    return device_kind_names[device->kind];
}

void device_announce(const struct device *device) {
    log_info("device %s (%s): %s", device_kind_name(device), device->name, device->why.text);
}
