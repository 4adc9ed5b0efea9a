// Own stages as the example cannot show them: what they see of IP packets, their state across a
// reload, and faults in their declarations.
#include <stdio.h>
#include <stdlib.h>

#include "daemon/compile/stages/own.h"
#include "daemon/compile/stages/own_list.h"
#include "daemon/load/load.h"
#include "tests/unit/support/solo.h"
#include "tests/unit/support/testing.h"

static struct gw_call last_call;
static u64 last_tally;

static void tally_run(struct gw_call *call) {
    last_call = *call;
    last_tally = gw_atomic_add(call->state, 1) + 1;
    gw_count(call, 0, 1, 1000); // it has no such label
    gw_count(call, 1, 0, 1000); // and no such metric
    if (call->payload_length)
        *gw_edit(call, call->payload, 1) = '!';
}

GW_STAGE(tally, .metrics = {{.name = "nothing", .help = "Nothing."}}, .state_bytes = 6 << 20);
static struct gw_stage faulty;

const struct gw_own_stage gw_own_stages[] = {
    {"tally", &gw_stage_tally, tally_run}, {"faulty", &faulty, tally_run}, {NULL}};

#define HEAD "version: 1\nports: {wire: {driver: pcap}}\npipelines:\n"
#define PIPELINE(name, stages) "- {name: " name ", from: wire, stages: [" stages ", drop]}\n"

// Tagged IPv4 and UDP, with three bytes of payload and two of padding.
static const char datagram[] = "\2\0\0\0\0\2\2\0\0\0\0\1\x81\0\0\5\x08\0"
                               "\x45\0\0\x1f\0\1\0\0\x40\x11\0\0\xc0\0\2\1\xc0\0\2\2"
                               "\0\1\0\2\0\x0b\0\0"
                               "abc..";
enum { DATAGRAM_BYTES = sizeof datagram - 1 };

static struct packet judge(struct solo *solo, u32 captured) {
    static u8 frame[DATAGRAM_BYTES];
    memcpy(frame, datagram, DATAGRAM_BYTES);
    return solo_judge(solo, frame, captured, DATAGRAM_BYTES, 77);
}

static void test_what_a_stage_sees_and_changes(void **state) {
    (void)state;
    struct spec *spec = spec_from(HEAD PIPELINE("a", "tally"));
    struct solo *solo = solo_create(spec->program, 0);
    struct packet packet = judge(solo, DATAGRAM_BYTES);
    u32 seen[] = {last_call.ethertype, last_call.network, last_call.protocol,
                  last_call.transport, last_call.payload, last_call.payload_length};
    u32 expected[] = {0x0800, 18, 17, 38, 46, 3};
    assert_memory_equal(seen, expected, sizeof seen);
    assert_int_equal(last_call.time_ns, 77);
    assert_memory_equal(packet.data + 46, "!bc", 3);
    assert_true(packet.changed_begin == 46 && packet.changed_end == 47);

    judge(solo, 47);
    assert_int_equal(last_call.payload_length, 1);
    assert_int_equal(judge(solo, 42).changed_end, 0);
    for (u32 i = 0; i < spec->program->counter_count; i++)
        assert_int_equal(solo->context.counters[i], 0);
    solo_free(solo);
    spec_free(spec);
}

// Returns the tally of the first pipeline's last stage after one more packet, or 0 if refused.
static u64 reload(struct solo *solo, struct spec **running, const char *text, struct error *error) {
    struct spec *next = spec_from(text);
    if (!own_state_inherit(next, *running, error)) {
        spec_free(next);
        return 0;
    }
    spec_free(*running);
    *running = next;
    solo->context.program = next->program;
    free(solo->context.counters);
    solo->context.counters = allocate(next->program->counter_count, sizeof(u64));
    judge(solo, DATAGRAM_BYTES);
    return last_tally;
}

static void test_state_follows_the_names_across_reloads(void **state) {
    (void)state;
    struct error error;
    struct spec *spec = spec_from(HEAD PIPELINE("a", "tally") PIPELINE("b", "tally"));
    struct solo *solo = solo_create(spec->program, 0);
    judge(solo, DATAGRAM_BYTES);
    judge(solo, DATAGRAM_BYTES);
    const char *swapped = HEAD PIPELINE("b", "tally") PIPELINE("a", "tally");
    assert_int_equal(reload(solo, &spec, swapped, &error), 1);
    assert_int_equal(reload(solo, &spec, HEAD PIPELINE("a", "acl, tally"), &error), 3);
    assert_int_equal(reload(solo, &spec, HEAD PIPELINE("a", "tally, tally"), &error), 1);
    assert_int_equal(reload(solo, &spec, HEAD PIPELINE("a", "tally"), &error), 5);
    assert_int_equal(reload(solo, &spec, swapped, &error), 1); // b had left

    assert_int_equal(reload(solo, &spec, HEAD PIPELINE("c", "tally"), &error), 0);
    assert_non_null(strstr(error.text, "no room is left for the state of tally in pipeline 'c'"));
    assert_int_equal(reload(solo, &spec, HEAD PIPELINE("a", "tally"), &error), 6);
    solo_free(solo);
    spec_free(spec);
}

static void test_faults_in_a_declaration(void **state) {
    (void)state;
    const struct {
        const char *message;
        struct gw_stage declared;
    } cases[] = {
        {"bad option, 'Size': 'Size' must be a lower-case", {.options = {{"Size"}}}},
        {"'enforce' is gpuwire's own", {.options = {{"enforce"}}}},
        {"declared twice", {.options = {{"a"}, {"a"}}}},
        {".absent is not among", {.options = {{"a", 1, 9}}}},
        {".absent is not among", {.options = {{"a", .words = GW_WORDS("x"), .absent = 1}}}},
        {"bad metric, 'would'", {.metrics = {{"would", "Help."}}}},
        {"Prometheus reserves", {.metrics = {{"a_total", "Help."}}}},
        {"has the same name", {.metrics = {{"a", "Help."}, {"a", "Help."}}}},
        {".help must be", {.metrics = {{"a"}}}},
        {".label needs", {.metrics = {{"a", "Help.", .label = "b"}}}},
        {".label needs", {{{"n", 0, 5000}}, {{"a", "Help.", .label = "b", .label_count = "n"}}}},
        {"'stage' is gpuwire's", {{{"n"}}, {{"a", "Help.", .label = "stage", .label_count = "n"}}}},
        {"faulty.c declares 2147483648 bytes", {.state_bytes = 1UL << 31}},
    };
    static const char text[] = HEAD PIPELINE("a", "faulty");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error;
        faulty = cases[i].declared;
        assert_null(spec_parse("test.yaml", text, strlen(text), &error));
        if (!strstr(error.text, cases[i].message))
            assert_string_equal(error.text, cases[i].message);
    }
    faulty = (struct gw_stage){0};
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_what_a_stage_sees_and_changes),
        cmocka_unit_test(test_state_follows_the_names_across_reloads),
        cmocka_unit_test(test_faults_in_a_declaration),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
