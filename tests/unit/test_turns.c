// A GPU's receiver begins and ends the owners' turns, by a clock that the tests set.
#include "kernels/worker/turns.h"
#include "tests/unit/support/testing.h"

enum { SLOTS = 1024, OWNERS = 24, CHECK_NS = 200000, STEP_NS = 10000 };

static const struct program program = {.needs_flows = true};
static u64 bursts[SLOTS], leases[1];
static struct worker worker;

static int begin(void **state) {
    (void)state;
    memset(&worker, 0, sizeof worker);
    memset(bursts, 0, sizeof bursts);
    worker.io.program = &program;
    worker.reorder = (struct reorder){.owners = OWNERS,
                                      .mask = SLOTS - 1,
                                      .turn_check_ns = CHECK_NS,
                                      .bursts = bursts,
                                      .leases = leases};
    return 0;
}

// Submits a burst after so long, and returns its number.
static u32 step(u32 ns, u32 packets) {
    worker.control.now_ns += ns;
    turns_plan(&worker);
    u32 owners = turns_count_owners(&worker, packets);
    turns_post_burst(&worker, worker.bursts,
                     (struct burst_word){.owners = owners, .tag = burst_tag(worker.bursts)});
    turns_pass_on(&worker, owners);
    worker.submitted += packets;
    return worker.bursts++;
}

static bool is_posted(u32 number) {
    return burst_has_come(bursts[number % SLOTS], number);
}

static struct burst_word posted(u32 number) {
    assert_true(is_posted(number));
    return burst_word_of(bursts[number % SLOTS]);
}

static void retire_up_to(u32 seqn) {
    worker.progress.retired = seqn;
    turns_plan(&worker);
}

// Returns how many checks it has taken.
static u32 keep_up_until(u32 ownership) {
    u32 checks = 0;
    for (; worker.turns.ownership != ownership && checks <= MOST_PATIENCE; checks++) {
        step(CHECK_NS, 1);
        retire_up_to(worker.submitted);
    }
    return checks;
}

static void successive_steps_go_to_other_owners(void **state) {
    (void)state;
    assert_int_equal(posted(step(STEP_NS, 10)).owners, 0);
    retire_up_to(worker.submitted);
    keep_up_until(OWNED_IN_TURN);
    struct burst_word last = posted(step(STEP_NS, 10));
    for (u32 i = 0; i < 10; i++) {
        struct burst_word next = posted(step(STEP_NS, 10));
        assert_int_equal(next.owners, 4); // 24 owners in 64 µs
        assert_int_equal(next.first_owner, (last.first_owner + last.owners) % OWNERS);
        last = next;
    }
    assert_int_equal(posted(step(STEP_NS, 640)).owners, 10);
}

static void packets_after_a_pause_go_to_all_owners(void **state) {
    (void)state;
    keep_up_until(OWNED_IN_TURN);
    step(CHECK_NS, 0);
    assert_int_equal(posted(step(CHECK_NS, 10)).owners, OWNERS);
    retire_up_to(worker.submitted);
    assert_int_equal(keep_up_until(OWNED_IN_TURN), 2);
}

static void the_first_lease_waits_for_all_earlier_packets(void **state) {
    (void)state;
    for (u32 i = 1; i < LEAST_PATIENCE; i++) {
        step(CHECK_NS, 1);
        retire_up_to(worker.submitted);
    }
    step(STEP_NS, 10);
    u32 seqn = worker.submitted, number = step(CHECK_NS, 10);
    assert_int_equal(posted(step(STEP_NS, 10)).owners, OWNERS);
    retire_up_to(seqn - 1);
    assert_false(is_posted(number));
    retire_up_to(seqn);
    assert_int_equal(posted(number).owners, OWNERS);
}

static void a_crowd_ends_the_turns_once_it_has_been_retired(void **state) {
    (void)state;
    keep_up_until(OWNED_IN_TURN);
    step(STEP_NS, SLOTS / 4);
    u32 seqn = worker.submitted, number = step(STEP_NS, 10);
    retire_up_to(seqn - 1);
    assert_false(is_posted(number));
    retire_up_to(seqn);
    assert_int_equal(posted(number).owners, 0);
    assert_int_equal(posted(number).first_owner, 0);
}

static void falling_behind_again_soon_lengthens_the_wait(void **state) {
    (void)state;
    for (u32 wait = LEAST_PATIENCE; wait <= 4 * MOST_PATIENCE; wait *= 4) {
        assert_int_equal(keep_up_until(OWNED_BY_LEASE), min_u32(wait, MOST_PATIENCE));
        for (u32 i = 0; i < 3; i++) // nothing is retired
            step(CHECK_NS, 1);
        assert_int_equal(worker.turns.ownership, OWNED_BY_HASH);
        retire_up_to(worker.submitted);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(successive_steps_go_to_other_owners, begin),
        cmocka_unit_test_setup(packets_after_a_pause_go_to_all_owners, begin),
        cmocka_unit_test_setup(the_first_lease_waits_for_all_earlier_packets, begin),
        cmocka_unit_test_setup(a_crowd_ends_the_turns_once_it_has_been_retired, begin),
        cmocka_unit_test_setup(falling_behind_again_soon_lengthens_the_wait, begin)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
