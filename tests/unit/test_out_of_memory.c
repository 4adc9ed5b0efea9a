// Loading a spec survives the failure of each of its allocations, the libraries' among them.
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/memory_guard.h"
#include "daemon/load/load.h"
#include "tests/unit/support/testing.h"

static _Thread_local long live_blocks;
static _Thread_local long until_failure = -1; // allocations that succeed first; -1 for all
static _Thread_local bool stays_exhausted, has_failed;

// AddressSanitizer replaces malloc itself.
#ifndef __SANITIZE_ADDRESS__
static bool next_fails(void) {
    bool fails = until_failure == 0 || (has_failed && stays_exhausted);
    until_failure -= until_failure >= 0;
    if (!fails)
        return false;
    has_failed = true;
    errno = ENOMEM;
    return true;
}

// NOLINTBEGIN(bugprone-reserved-identifier): these are glibc's names for its own functions
void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t bytes);
void __libc_free(void *block);
// NOLINTEND(bugprone-reserved-identifier)

void *calloc(size_t count, size_t size) {
    if (next_fails())
        return NULL;
    live_blocks++;
    return __libc_calloc(count, size);
}

void *realloc(void *block, size_t bytes) {
    if (next_fails())
        return NULL;
    live_blocks += !block;
    return __libc_realloc(block, bytes);
}

void *malloc(size_t bytes) {
    if (next_fails())
        return NULL;
    live_blocks++;
    return __libc_malloc(bytes);
}

void free(void *block) {
    live_blocks -= block != NULL;
    __libc_free(block);
}
#endif

static const char *const files[][2] = {
    {"spec", "version: 1\n"
             "x-hosts: &hosts {file: hosts, on_bad_line: skip}\n"
             "ports: {a: {driver: xdp, interface: eth1}}\n"
             "pipelines:\n"
             "  - name: all\n"
             "    from: a\n"
             "    match: {src: {file: networks, on_bad_line: skip}}\n"
             "    stages:\n"
             "      - respond: {address: 192.0.2.1, http: {/: literals}}\n"
             "      - acl: {rules: [{dst_port: {file: ports, column: 2}, action: drop}]}\n"
             "      - http_filter: {rules: [{host: *hosts, path: /x*, action: drop}]}\n"
             "      - tls_filter: {rules: [{<<: {action: drop}, sni: [*hosts, c.test]}]}\n"
             "      - content_filter: {rules: [{contains: {file: literals}, action: drop}]}\n"
             "      - forward: {to: a}\n"},
    {"hosts", "||a.test^\n@@||ok.a.test^\nb\xc3\xbc\x63her.test\nbad/line\n"},
    {"networks", "{\"cidr\":\"192.0.2.0/24\",\"note\":\"longer than a first buffer\"}\n::1\n"},
    {"ports", "name,port\nweb,80\n"},
    {"literals", "secret\nhex:00ff\n"},
};

static char folder[] = "/tmp/gpuwire-XXXXXX";

static int write_files(void **state) {
    (void)state;
    assert_int_equal(chdir(mkdtemp(folder) ? folder : ""), 0);
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        int fd = creat(files[i][0], 0600);
        assert_int_equal(dprintf(fd, "%s", files[i][1]), strlen(files[i][1]));
        close(fd);
    }
    return 0;
}

static int remove_files(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(files); i++)
        unlink(files[i][0]);
    return rmdir(folder);
}

struct attempt {
    const struct spec *reference;
    bool is_same;
    struct error error;
};

static void load_and_compare(void *context) {
    struct attempt *attempt = context;
    const struct program *expected = attempt->reference->program;
    struct spec *spec = spec_load("spec", &attempt->error);
    if (!spec)
        return;
    struct cleanup cleanup = {.run = spec_clean_up, .context = spec};
    cleanup_push(&cleanup);
    free(spec_counter_successors(attempt->reference, spec));
    cleanup_pop(&cleanup);
    attempt->is_same = spec->program->size == expected->size &&
                       spec->warning_count == attempt->reference->warning_count;
    spec_free(spec);
}

static int lowest_free_descriptor(void) {
    int fd = open(".", O_RDONLY);
    close(fd);
    return fd;
}

// A library may do without what it could not allocate, and then the spec must be whole.
static void fail_each_allocation(bool for_good) {
#ifdef __SANITIZE_ADDRESS__
    skip();
#endif
    struct error error;
    struct spec *reference = spec_load("spec", &error);
    assert_ok(reference, error);
    long blocks = live_blocks;
    int descriptor = lowest_free_descriptor();
    long refusals = 0;
    for (long successes = 0, reached = true; reached; successes++) {
        struct attempt attempt = {.reference = reference};
        stays_exhausted = for_good;
        until_failure = successes;
        bool finished = memory_guard(load_and_compare, &attempt);
        reached = has_failed;
        has_failed = false;
        until_failure = -1;
        assert_ok(finished ? attempt.is_same : reached, attempt.error);
        assert_true(!finished || attempt.is_same);
        assert_int_equal(live_blocks, blocks);
        assert_int_equal(lowest_free_descriptor(), descriptor);
        refusals += !finished;
    }
    assert_true(refusals > 100);
    spec_free(reference);
}

static void one_allocation_fails(void **state) {
    (void)state;
    fail_each_allocation(false);
}

static void every_allocation_fails_from_one_on(void **state) {
    (void)state;
    fail_each_allocation(true);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_allocation_fails),
        cmocka_unit_test(every_allocation_fails_from_one_on),
    };
    return cmocka_run_group_tests(tests, write_files, remove_files);
}
