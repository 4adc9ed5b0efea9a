// A GPU that takes turns with other processes can store a reading milliseconds after it was taken.
#include "daemon/engine/clock.h"
#include "tests/unit/support/testing.h"

enum { TRUE_OFFSET_NS = 1000000000, STALE_READINGS = 300, PATIENCE_S = 60 };

static struct clock_link clock_link;

static void store_reading(u64 age_ns) {
    sys_store_u64(&clock_link.device_ns, clock_tai_ns() - TRUE_OFFSET_NS - age_ns);
}

static void a_stale_reading_on_its_own_sets_no_offset(UNUSED void **state) {
    struct clock_sync sync = {0};
    struct error error;
    if (usable_cpu_count() < 2) {
        print_message("the readings need a CPU beside the thread that watches them\n");
        skip();
    }
    assert_ok(clock_sync_start(&sync, &clock_link, &error), error);
    for (u32 i = 0; i < STALE_READINGS; i++) {
        store_reading(7 * NS_PER_MS);
        sleep_ns(700 * NS_PER_US);
    }
    u64 after_stale_readings = sys_load_u64(&clock_link.offset_ns);

    u64 deadline_ns = monotonic_ns() + PATIENCE_S * NS_PER_S;
    while (!sys_load_u64(&clock_link.offset_ns) && monotonic_ns() < deadline_ns)
        store_reading(0);
    clock_sync_stop(&sync);
    assert_int_equal(after_stale_readings, 0);
    assert_in_range(clock_link.offset_ns, TRUE_OFFSET_NS, TRUE_OFFSET_NS + NS_PER_MS);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_stale_reading_on_its_own_sets_no_offset)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
