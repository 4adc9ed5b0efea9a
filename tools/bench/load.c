#include "tools/bench/load.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "lib/threads.h"

enum { TIMED_GROUP = 32, BURST = 2048, MOST_TIMED_AT_ONCE = 32, LEAD_MS = 5, STALL_S = 10 };

// What the threads of one trial share.
struct run {
    struct load *load;
    enum pace_kind pace;
    bool stop_at_loss;
    u64 start_ns;
    atomic_bool abandoned; // at a loss, where that ends the trial
    atomic_bool give_up;
    atomic_uint finished;
};

struct __attribute__((aligned(128))) generator {
    struct thread thread;
    struct run *run;
    u32 index;
    _Atomic u64 returned;
    u64 packets, bytes, finished_ns;
    u64 start_ns, polled_ns; // of its clock, and when it last looked at that
    struct histogram latency;
};

static size_t slot_of(const struct load_queue *queue, u64 buffer) {
    return (buffer - (u64)queue->traffic.buffers) >> queue->slot_shift;
}

static u64 due_time(const struct load_queue *queue, u64 buffer) {
    u32 place = queue->places[slot_of(queue, buffer)];
    return queue->due_ns[place / TIMED_GROUP] +
           (u64)(place % TIMED_GROUP * queue->pace.interval_ns);
}

// Offers frames that lie within one lap, and returns their bytes. One core must offer hundreds of
// millions a second, so it does next to nothing for each frame.
static u64 offer_run(const struct run *run, struct load_queue *queue, u32 count, u64 first_due_ns) {
    const struct traffic *traffic = &queue->traffic;
    u32 first = queue->cursor;
    for (u32 place = first - first % TIMED_GROUP; place < first + count; place += TIMED_GROUP)
        queue->due_ns[place / TIMED_GROUP] =
            first_due_ns + (int64_t)((int)(place - first) * queue->pace.interval_ns);
    for (u32 i = 0; run->load->model->shape.kind == TRAFFIC_NEW_FLOWS && i < count; i++)
        connection_renew((u8 *)traffic->descriptors[first + i].buffer);
    host_end_offer_many(&queue->end, traffic->descriptors + first,
                        traffic->origins ? traffic->origins + first : NULL, count);
    u64 bytes = 0;
    for (u32 i = 0; i < count; i++)
        bytes += traffic->descriptors[first + i].length;
    return bytes;
}

// A NIC does not pause and then deliver all at once, as a thread does that the system interrupts.
// Such a burst could overflow the ring of any engine. So in the search for the loss-free rate, the
// clock stands still during a pause, which lowers the rate that the trial reports.
static u64 read_clock(struct generator *generator) {
    enum { LONGEST_TURN_NS = 20000 };
    u64 now = monotonic_ns();
    u64 expected = later_of(generator->polled_ns, generator->start_ns) + LONGEST_TURN_NS;
    if (generator->run->stop_at_loss && now > expected)
        generator->start_ns += now - expected;
    return generator->polled_ns = now;
}

// Returns whether the queue has more to offer.
static bool offer_next(struct generator *generator, struct load_queue *queue) {
    struct run *run = generator->run;
    const struct traffic *traffic = &queue->traffic;
    u64 now = read_clock(generator);
    if (now < generator->start_ns || run->abandoned)
        return !run->abandoned;
    u32 available = queue->max_in_flight - (u32)(queue->offered - queue->returned);
    struct offer offer = pace_next(&queue->pace, now - generator->start_ns,
                                   min_u32(gw_ring_room(&queue->end.rx), available), BURST,
                                   traffic->count - queue->cursor, traffic->count);
    for (u32 done = 0; done < offer.count;) {
        u32 count = min_u32(offer.count - done, traffic->count - queue->cursor);
        generator->bytes += offer_run(
            run, queue, count, generator->start_ns + offer_due_ns(&queue->pace, offer, done));
        queue->cursor = (queue->cursor + count) % traffic->count;
        done += count;
    }
    host_end_publish_offers(&queue->end);
    queue->offered += offer.count;
    generator->packets += offer.count;
    if (queue->pace.lost && queue->pace.stop_at_loss)
        run->abandoned = true;
    return offer.more;
}

// The slots of both rings start with the buffer's address. Of many frames that appear at once, an
// evenly spaced sample is timed.
static u32 take(struct generator *generator, struct load_queue *queue, struct gw_ring *ring,
                size_t slot_words, bool timed) {
    u32 count = gw_ring_filled(ring);
    if (!count)
        return 0;
    u64 now = timed ? monotonic_ns() : 0;
    u32 step = 1 + count / MOST_TIMED_AT_ONCE;
    for (u32 i = 0; timed && i < count; i += step) {
        u64 due =
            due_time(queue, ((u64 *)ring->slots)[((ring->next + i) & ring->mask) * slot_words]);
        histogram_add_many(&generator->latency, now > due ? now - due : 0,
                           min_u32(step, count - i));
    }
    host_consume(ring, count);
    return count;
}

static void *run_generator(void *argument) {
    struct generator *generator = argument;
    struct run *run = generator->run;
    const struct load *load = run->load;
    struct backoff backoff = {0};
    for (bool busy = true; busy && !run->give_up;) {
        busy = false;
        u64 returned = 0;
        for (u32 i = generator->index; i < load->queue_count; i += load->thread_count) {
            struct load_queue *queue = &load->queues[i];
            struct host_end *end = &queue->end;
            queue->sent +=
                take(generator, queue, &end->tx, sizeof(struct gw_plain_descriptor) / sizeof(u64),
                     !load->time_returns);
            queue->returned += take(generator, queue, &end->free, 1, load->time_returns);
            busy |= offer_next(generator, queue) || queue->returned != queue->offered;
            returned += queue->returned;
        }
        // A lap is not timed, and its workers may be more threads than there are cores.
        if (run->pace == PACE_LAP)
            backoff_after(&backoff, returned != generator->returned);
        atomic_store_explicit(&generator->returned, returned, memory_order_relaxed);
    }
    generator->finished_ns = monotonic_ns();
    run->finished++;
    return NULL;
}

static bool supervise(struct run *run, const struct generator *generators, struct engine *engine,
                      struct error *error) {
    u64 returned = 0;
    u64 progress_ns = monotonic_ns();
    while (run->finished < run->load->thread_count) {
        sleep_ns(10 * NS_PER_MS);
        u64 total = 0;
        for (u32 i = 0; i < run->load->thread_count; i++)
            total += generators[i].returned;
        if (total != returned)
            progress_ns = monotonic_ns();
        returned = total;
        if (!engine_check(engine, error))
            return false;
        if (monotonic_ns() - progress_ns > STALL_S * NS_PER_S)
            return fail(error, "no buffer has come back for %d s", STALL_S);
    }
    return true;
}

bool load_run(struct load *load, struct engine *engine, struct trial *trial, struct error *error) {
    struct run run = {.load = load,
                      .pace = trial->pace,
                      .stop_at_loss = trial->stop_at_loss,
                      .start_ns = monotonic_ns() + LEAD_MS * NS_PER_MS};
    for (u32 i = 0; i < load->queue_count; i++)
        load->queues[i].pace = trial_pace(trial, i, load->queue_count);

    struct generator *generators = allocate_lines(load->thread_count, sizeof *generators);
    bool ok = true;
    for (u32 i = 0; ok && i < load->thread_count; i++) {
        generators[i].run = &run;
        generators[i].index = i;
        generators[i].start_ns = run.start_ns;
        ok = thread_start(&generators[i].thread, "gw-load", run_generator, &generators[i], error);
    }
    ok = ok && supervise(&run, generators, engine, error);
    run.give_up = true;

    u64 finished_ns = run.start_ns + 1;
    for (u32 i = 0; i < load->thread_count; i++) {
        thread_join(&generators[i].thread);
        trial->packets += generators[i].packets;
        trial->bytes += generators[i].bytes;
        histogram_merge(&trial->latency, &generators[i].latency);
        finished_ns = later_of(finished_ns, generators[i].finished_ns);
    }
    for (u32 i = 0; i < load->queue_count; i++)
        trial->lost += load->queues[i].pace.lost;
    trial->elapsed = (double)(finished_ns - run.start_ns) / NS_PER_S;
    free(generators);
    return ok;
}

static void *build_traffic(void *argument) {
    struct load *load = argument;
    for (u32 i; (i = load->next_to_build++) < load->queue_count;) {
        struct load_queue *queue = &load->queues[i];
        traffic_build(&queue->traffic, load->model, i, load->port);
        for (u32 place = 0; place < queue->traffic.count; place++)
            queue->places[slot_of(queue, queue->traffic.descriptors[place].buffer)] = place;
        queue->due_ns = allocate(queue->traffic.count / TIMED_GROUP + 1, sizeof *queue->due_ns);
        // Buffers may return out of order, and a frame must have returned before it is rewritten.
        u32 shift = load->model->shape.kind == TRAFFIC_NEW_FLOWS;
        queue->max_in_flight = min_u32(queue->traffic.count >> shift, LOAD_FREE_SLOTS);
    }
    return NULL;
}

bool load_create(struct load *load, struct error *error) {
    struct plain_shape shape = {.rx_slots = LOAD_RX_SLOTS,
                                .tx_slots = LOAD_TX_SLOTS,
                                .free_slots = LOAD_FREE_SLOTS,
                                .origins = load->model->needs_origins};
    size_t queue_bytes = traffic_buffer_bytes(load->model);
    if (!traffic_fits(load->model, load->queue_count, error))
        return false;
    queue_map_init(&load->queue_map, load->queue_count);
    load->queues = allocate_lines(load->queue_count, sizeof *load->queues);
    load->buffers.bytes = queue_bytes * load->queue_count;
    load->buffers.start = queue_map_map(&load->queue_map, load->buffers.bytes, error);
    if (!load->buffers.start)
        return false;
    for (u32 i = 0; i < load->queue_count; i++) {
        struct load_queue *own = &load->queues[i];
        own->traffic.buffers = (u8 *)load->buffers.start + i * queue_bytes;
        own->slot_shift = load->model->shape.slot_shift;
        own->places = allocate(queue_bytes >> own->slot_shift, sizeof *own->places);
        struct gw_raw_queue queue;
        if (!host_end_create(&own->end, &queue, shape, &load->queue_map, error))
            return false;
        queue.longest_frame = traffic_longest_frame(load->model);
        queue.buffers_begin = (u64)own->traffic.buffers;
        queue.buffers_end = queue.buffers_begin + queue_bytes;
        if (queue_map_add_queue(&load->queue_map, i, &queue, error) < 0)
            return false;
    }
    u32 builders = min_u32(load->queue_count, usable_cpu_count());
    return threads_run_each("gw-load", build_traffic, load, 0, builders, error);
}

void load_free(struct load *load) {
    for (u32 i = 0; load->queues && i < load->queue_count; i++) {
        traffic_free(&load->queues[i].traffic);
        free(load->queues[i].places);
        free(load->queues[i].due_ns);
    }
    free(load->queues);
    queue_map_free(&load->queue_map);
}
