#include "daemon/observe/spool.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "daemon/base/threads.h"
#include "daemon/observe/rotating_file.h"

enum { MOST_WAITING_BYTES = 32 << 20, WORTH_WAKING_BYTES = 1 << 20, PATIENCE_MS = 50 };
enum { WARNING_INTERVAL_S = 60 };

struct load {
    struct vector bytes, items;
};

struct spool {
    struct thread thread;
    struct rotating_file file;
    struct tap_tally *tally;
    u64 next_warning_ns;

    pthread_mutex_t lock; // over the rest
    pthread_cond_t wake;
    struct load waiting;
    bool closing;
};

static void write_load(struct spool *spool, const struct load *load) {
    const struct item *items = load->items.data;
    size_t count = VECTOR_COUNT(&load->items, struct item);
    size_t written = rotating_file_write(&spool->file, load->bytes.data, items, count);
    if (written < count && monotonic_ns() >= spool->next_warning_ns) {
        const char *cause = strerror(errno);
        log_warning("cannot write %s: %s; its records are lost and counted, and packets go on",
                    quoted(spool->file.spec.path).text, cause);
        spool->next_warning_ns = monotonic_ns() + WARNING_INTERVAL_S * NS_PER_S;
    }
    u64 worth[2] = {0};
    for (size_t i = 0; i < count; i++)
        worth[i < written] += items[i].worth;
    spool->tally->written += worth[true];
    spool->tally->write_failed += worth[false];
}

// Swaps a written load for the one that is waiting, and returns whether more may come.
static bool await_load(struct spool *spool, struct load *load) {
    struct timespec until = timespec_of(monotonic_ns() + PATIENCE_MS * NS_PER_MS);
    struct load empty = *load;
    empty.bytes.length = empty.items.length = 0;
    pthread_mutex_lock(&spool->lock);
    if (!spool->closing && spool->waiting.bytes.length < WORTH_WAKING_BYTES)
        pthread_cond_clockwait(&spool->wake, &spool->lock, CLOCK_MONOTONIC, &until);
    bool more = !spool->closing;
    *load = spool->waiting;
    spool->waiting = empty;
    pthread_mutex_unlock(&spool->lock);
    return more;
}

static void free_load(struct load *load) {
    vector_free(&load->bytes);
    vector_free(&load->items);
}

static void *run_spool(void *argument) {
    struct spool *spool = argument;
    struct load load = {0};
    for (bool more = true; more;) {
        more = await_load(spool, &load);
        rotating_file_check_age(&spool->file);
        write_load(spool, &load);
    }
    free_load(&load);
    return NULL;
}

struct spool *spool_open(const struct spool_spec *spec, const struct vector *header,
                         struct tap_tally *tally, struct error *error) {
    struct spool *spool = allocate(1, sizeof *spool);
    *spool = (struct spool){
        .tally = tally, .lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
    if (rotating_file_open(&spool->file, spec, header, error) &&
        thread_start(&spool->thread, "gw-spool", run_spool, spool, error))
        return spool;
    spool_close(spool);
    return NULL;
}

void spool_add(struct spool *spool, const void *bytes, size_t length, u32 worth) {
    struct load *waiting = &spool->waiting;
    pthread_mutex_lock(&spool->lock);
    if (waiting->bytes.length + length > MOST_WAITING_BYTES) {
        spool->tally->slow_disk += worth;
    } else {
        vector_append(&waiting->bytes, bytes, length);
        vector_append(&waiting->items, &(struct item){length, worth}, sizeof(struct item));
        if (waiting->bytes.length >= WORTH_WAKING_BYTES)
            pthread_cond_signal(&spool->wake);
    }
    pthread_mutex_unlock(&spool->lock);
}

void spool_close(struct spool *spool) {
    if (!spool)
        return;
    pthread_mutex_lock(&spool->lock);
    spool->closing = true;
    pthread_cond_signal(&spool->wake);
    pthread_mutex_unlock(&spool->lock);
    thread_join(&spool->thread);
    rotating_file_close(&spool->file);
    free_load(&spool->waiting);
    free(spool);
}
