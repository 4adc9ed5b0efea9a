// hyperscan-rate LITERALS CHECKED TIMED RUNS SECONDS
//
// Prints as JSON which frames of the capture CHECKED hold a literal, and how fast a thread on each
// usable CPU scans the payloads of the capture TIMED. Each payload is a block of its own.
#include <errno.h>
#include <hs/hs.h>
#include <stdatomic.h>

#include "daemon/base/files.h"
#include "tests/peers/peer.h"

// Between them the threads have at least this much payload, so that it comes from memory.
enum { FOOTPRINT_BYTES = 1 << 30 };

struct __attribute__((aligned(128))) scanner {
    struct thread thread;
    _Atomic u64 scanned;
};

static hs_database_t *database;
static struct frames checked, timed;
static struct vector payloads; // end to end
static struct vector lengths;  // of u32
static struct scanner *scanners;
static u32 scanner_count;
static atomic_bool stopping;

// A line is a literal. Compiling is very slow unless each has an ID of its own.
static void compile(const char *path) {
    struct vector text = {0};
    REQUIRE(file_read_all(path, &text), "cannot read %s: %s", path, strerror(errno));
    const char **literals = (const char **)allocate(text.length + 1, sizeof *literals);
    size_t *sizes = allocate(text.length + 1, sizeof *sizes);
    u32 *ids = allocate(text.length + 1, sizeof *ids);
    u32 count = 0;
    for (char *line = strtok(text.data, "\n"); line; line = strtok(NULL, "\n"), count++) {
        literals[count] = line;
        sizes[count] = strlen(line);
        ids[count] = count;
    }
    REQUIRE(count, "%s holds no literal", path);
    hs_compile_error_t *error;
    REQUIRE(hs_compile_lit_multi(literals, NULL, ids, sizes, count, HS_MODE_BLOCK, NULL, &database,
                                 &error) == HS_SUCCESS,
            "Hyperscan refuses %s: %s", path, error->message);
    free((void *)literals);
    free(sizes);
    free(ids);
    vector_free(&text);
}

static hs_scratch_t *new_scratch(void) {
    hs_scratch_t *scratch = NULL;
    REQUIRE(hs_alloc_scratch(database, &scratch) == HS_SUCCESS, "Hyperscan has no scratch space");
    return scratch;
}

static int stop_at_match(unsigned id, unsigned long long from, unsigned long long to,
                         unsigned flags, void *context) {
    (void)id, (void)from, (void)to, (void)flags, (void)context;
    return 1;
}

static bool holds_literal(hs_scratch_t *scratch, const u8 *bytes, u32 length) {
    hs_error_t status =
        hs_scan(database, (const char *)bytes, length, 0, scratch, stop_at_match, NULL);
    REQUIRE(status == HS_SUCCESS || status == HS_SCAN_TERMINATED, "hs_scan gave %d", status);
    return status == HS_SCAN_TERMINATED;
}

static struct frame payload_of(const struct frame *frame) {
    struct headers headers = frame_headers(frame);
    return (struct frame){frame->bytes + headers.payload, headers.end - headers.payload};
}

static void print_matches(struct frames frames) {
    hs_scratch_t *scratch = new_scratch();
    u32 found = 0;
    printf("[");
    for (u32 i = 0; i < frames.count; i++) {
        struct frame payload = payload_of(&frames.items[i]);
        if (holds_literal(scratch, payload.bytes, payload.length))
            printf("%s%u", found++ ? ", " : "", i + 1);
    }
    printf("]");
    hs_free_scratch(scratch);
}

static void gather_payloads(struct frames frames) {
    for (u32 i = 0; i < frames.count; i++) {
        struct frame payload = payload_of(&frames.items[i]);
        if (payload.length) {
            vector_append(&payloads, payload.bytes, payload.length);
            vector_append(&lengths, &payload.length, sizeof payload.length);
        }
    }
}

static void *scan(void *argument) {
    struct scanner *self = argument;
    size_t copies = FOOTPRINT_BYTES / scanner_count / payloads.length + 1;
    u8 *own = map_bytes(copies * payloads.length);
    for (size_t copy = 0; copy < copies; copy++)
        memcpy(own + copy * payloads.length, payloads.data, payloads.length);
    hs_scratch_t *scratch = new_scratch();
    u64 scanned = 0;
    for (size_t copy = 0; !stopping; copy = copy + 1 < copies ? copy + 1 : 0) {
        const u8 *at = own + copy * payloads.length;
        for (u32 i = 0; i < VECTOR_COUNT(&lengths, u32); i++) {
            u32 length = ((const u32 *)lengths.data)[i];
            holds_literal(scratch, at, length);
            at += length;
            scanned += length;
            atomic_store_explicit(&self->scanned, scanned, memory_order_relaxed);
        }
    }
    hs_free_scratch(scratch);
    return NULL;
}

static u64 bytes_scanned(void) {
    u64 total = 0;
    for (u32 i = 0; i < scanner_count; i++)
        total += scanners[i].scanned;
    return total;
}

int main(int count, char **arguments) {
    REQUIRE(count == 6, "usage: hyperscan-rate LITERALS CHECKED TIMED RUNS SECONDS");
    u32 runs = (u32)positive_number(arguments[4]);
    double seconds = positive_number(arguments[5]);
    checked = frames_load(arguments[2]);
    timed = frames_load(arguments[3]);
    gather_payloads(timed);
    REQUIRE(payloads.length, "%s holds no payload", arguments[3]);
    compile(arguments[1]);

    scanner_count = usable_cpu_count();
    printf("{\"version\": \"%s\", \"threads\": %u, \"payload_per_frame\": %f, \"matches\": ",
           hs_version(), scanner_count, (double)payloads.length / timed.count);
    print_matches(checked);

    scanners = allocate_lines(scanner_count, sizeof *scanners);
    for (u32 i = 0; i < scanner_count; i++)
        start_pinned(&scanners[i].thread, i, scan, &scanners[i]);
    for (u32 i = 0; i < scanner_count; i++)
        while (!scanners[i].scanned)
            sleep_ns(NS_PER_MS);
    printf(", \"bytes_per_second\": ");
    print_rates(bytes_scanned, runs, seconds);
    puts("}");
    stopping = true;
    for (u32 i = 0; i < scanner_count; i++)
        thread_join(&scanners[i].thread);
    return EXIT_OK;
}
