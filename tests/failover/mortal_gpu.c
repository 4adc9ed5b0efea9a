// Threads in place of a GPU, so that failover is tested where there is none. They stop in the
// middle of whatever they are doing: for good after SIGUSR1, as in a fault, and for a while after
// SIGUSR2. If MORTAL_GPU_REPORT names a file, neither their end nor a fault is reported until the
// daemon waits for that end and the file exists. MORTAL_GPU_FAILS names a step of the start that
// fails: `memory`, `open`, or `start`, by which the workers have run for a moment. While the file
// that MORTAL_GPU_HELPER_ENDS names exists, a helper thread ends as soon as it has had work.
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/engine/backend.h"
#include "daemon/engine/schedules.h"

enum { MOST_BLOCKS = 32, STALL_S = 3 };

struct stand_in {
    struct thread thread, helper;
    const struct worker_config *config;
};

static struct backend *running;
static struct stand_in blocks[MOST_BLOCKS];
static struct arena memory;
static atomic_bool trapped, faulted;
static const char *report_file;
static atomic_uint ended;

// NOLINTBEGIN(bugprone-signal-handler): they only read the clock, sleep and send signals
static void stop_block(int signal) {
    u64 until = monotonic_ns() + STALL_S * NS_PER_S;
    while (signal == SIGRTMIN + 1 && !trapped && monotonic_ns() < until)
        sleep_ns(NS_PER_MS);
    if (!trapped)
        return;
    sigset_t all;
    sigfillset(&all);
    ended++;
    for (;;)
        sigsuspend(&all);
}

static void trap(void) {
    trapped = true;
    for (u32 i = 0; i < running->count; i++)
        pthread_kill(blocks[i].thread.id, SIGRTMIN);
}

static void report_fault(void) {
    strcpy(running->failure.text, "an illegal memory access was made up");
    running->failed = true;
}

static void provoke(int signal) {
    if (signal == SIGUSR2) {
        pthread_kill(blocks[0].thread.id, SIGRTMIN + 1);
        return;
    }
    faulted = true;
    trap();
    if (!report_file)
        report_fault();
}

// NOLINTEND(bugprone-signal-handler)

static void *run_block(void *argument) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGRTMIN);
    sigaddset(&signals, SIGRTMIN + 1);
    pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
    cpu_run_worker(((struct stand_in *)argument)->config, NULL);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);

    ended++;
    return NULL;
}

static void *help(void *argument) {
    const struct queue_map *queue_map = running->queue_map;
    u32 worker = ((struct stand_in *)argument)->config->worker;
    const char *end_file = getenv("MORTAL_GPU_HELPER_ENDS");
    for (struct backoff backoff = {0}; ended < running->count;) {
        bool served = queue_map->serve(queue_map->serve_context, worker);
        if (served && end_file && access(end_file, F_OK) == 0)
            break;
        backoff_after(&backoff, served);
    }
    return NULL;
}

static bool survives(const char *step, struct error *error) {
    const char *failing = getenv("MORTAL_GPU_FAILS");
    return !failing || strcmp(failing, step) != 0 || fail(error, "its %s was made to fail", step);
}

static bool mortal_open(struct backend *backend, struct error *error) {
    running = backend;
    ended = 0;
    trapped = false;
    memset(blocks, 0, sizeof blocks);
    report_file = getenv("MORTAL_GPU_REPORT");
    signal(SIGRTMIN, stop_block);
    signal(SIGRTMIN + 1, stop_block);
    signal(SIGUSR1, provoke);
    signal(SIGUSR2, provoke);
    return (backend->count <= MOST_BLOCKS || fail(error, "too many blocks")) &&
           survives("open", error);
}

static void *mortal_reserve(struct backend *backend, size_t bytes, struct error *error) {
    (void)backend;
    (void)error;
    enum { ALIGNMENT = 256 }; // cudaMalloc's
    u8 *block = arena_allocate(&memory, bytes + ALIGNMENT);
    return block + -(uintptr_t)block % ALIGNMENT;
}

static bool mortal_write(struct backend *backend, void *target, const void *source, size_t bytes,
                         struct error *error) {
    return cpu_backend.write(backend, target, source, bytes, error);
}

static bool mortal_share(struct backend *backend, struct region region, struct error *error) {
    (void)backend;
    madvise(region.start, region.bytes, MADV_POPULATE_WRITE); // as pinning would
    return region.start || fail(error, "there is nothing to share");
}

static bool mortal_read_clock(struct backend *backend, u64 *now_ns, struct error *error) {
    (void)backend;
    (void)error;
    *now_ns = clock_steady_ns();
    return true;
}

static bool mortal_start(struct backend *backend, struct error *error) {
    void *timed_queues =
        arena_allocate(&memory, schedules_bytes(backend->configs, backend->count) + 1);
    schedules_lay_out(backend->configs, backend->count, timed_queues, NULL);
    for (u32 i = 0; i < backend->count; i++) {
        struct stand_in *block = &blocks[i];
        block->config = &backend->configs[i];
        if (!thread_start(&block->thread, "gw-block", run_block, block, error) ||
            (config_is_served(backend, &backend->configs[i]) &&
             !thread_start(&block->helper, "gw-helper", help, block, error)))
            return false;
    }
    return survives("start", error);
}

static bool mortal_halt(struct backend *backend, u64 patience_ns) {
    if (!blocks[0].thread.running)
        return true;
    for (u64 deadline = monotonic_ns() + patience_ns; ended < backend->count; sleep_ns(NS_PER_MS))
        if (!trapped && monotonic_ns() > deadline)
            trap();
    while (report_file && access(report_file, F_OK) != 0)
        sleep_ns(NS_PER_MS);
    if (report_file && faulted)
        report_fault();
    for (u32 i = 0; i < backend->count; i++)
        thread_join(&blocks[i].helper);
    return true;
}

static void mortal_finish(struct backend *backend) {
    (void)backend;
    arena_free(&memory);
}

extern const struct backend_ops mortal_backend __asm__("__wrap_gpu_backend");
const struct backend_ops mortal_backend = {.open = mortal_open,
                                           .reserve = mortal_reserve,
                                           .write = mortal_write,
                                           .share = mortal_share,
                                           .read_clock = mortal_read_clock,
                                           .start = mortal_start,
                                           .halt = mortal_halt,
                                           .finish = mortal_finish};

bool mortal_find(struct device_request request, struct device *device,
                 struct error *error) __asm__("__wrap_gpu_find");
bool mortal_allocate(u32 gpu, size_t bytes, struct region *region,
                     struct error *error) __asm__("__wrap_gpu_memory_allocate");
void mortal_free(struct region *region) __asm__("__wrap_gpu_memory_free");
bool mortal_pin(u32 gpu, struct region region, struct error *error) __asm__("__wrap_gpu_pin");
void mortal_unpin(struct region region) __asm__("__wrap_gpu_unpin");

bool mortal_find(struct device_request request, struct device *device, struct error *error) {
    (void)request;
    (void)error;
    *device = (struct device){DEVICE_GPU, .capacity = MOST_BLOCKS,
                              .shared_bytes = LEAST_SHARED_BYTES, .name = "mortal"};
    return true;
}

bool mortal_allocate(u32 gpu, size_t bytes, struct region *region, struct error *error) {
    (void)gpu;
    return survives("memory", error) && region_map(region, bytes, error);
}

bool mortal_pin(UNUSED u32 gpu, struct region region, struct error *error) {
    return mortal_share(NULL, region, error);
}

void mortal_unpin(UNUSED struct region region) {
}

void mortal_free(struct region *region) {
    region_unmap(region);
}
