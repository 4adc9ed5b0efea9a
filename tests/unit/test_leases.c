// Readers lease owners in any order, with old news of the sender, and across wraps of the numbers.
#include "kernels/processor/leases.h"
#include "tests/unit/support/testing.h"

enum { SLOTS = 1024, OWNERS = 25, WRAP = LEASE_PACKETS << 16 };

static u64 words[16 * SLOTS];
static struct reorder_indices indices;
static const struct reorder reorder = {.processors = OWNERS,
                                       .owners = OWNERS,
                                       .mask = SLOTS - 1,
                                       .indices = &indices,
                                       .leases = words};

static struct in_flight {
    struct flow_task task;
    struct lease_lookup lookup;
    u32 owner; // NO_OWNER until it has been chosen
} packets[SLOTS];

static u32 submitted, retired;

static u64 id_of(u64 word, u64 tag, u64 rest) {
    return tag << (64 - LEASE_TAG_BITS) | rest << 32 | word << 1;
}

static void retire_up_to(u32 seqn) {
    indices.progress = retired = seqn;
}

static struct in_flight *submit(u64 id) {
    struct in_flight *packet = &packets[submitted % SLOTS];
    *packet = (struct in_flight){
        .task = {.id = id, .seqn = submitted++ % (1U << SEQN_BITS), .has_key = true},
        .owner = NO_OWNER};
    return packet;
}

// A reader first loads the lease, and later takes it.
static void read_on(struct in_flight *packet, u32 whose_turn) {
    struct burst_word run = {.first_owner = whose_turn, .owners = 1};
    if (!packet->lookup.stored)
        packet->lookup = lease_look_up(&reorder, &packet->task, run);
    else if (packet->owner == NO_OWNER)
        packet->owner = OWNERS - 1 - owner_of(&reorder, &packet->task, run, packet->lookup);
}

static u32 owner_in_turn(u64 id, u32 whose_turn) {
    struct in_flight *packet = submit(id);
    read_on(packet, whose_turn);
    read_on(packet, whose_turn);
    return packet->owner;
}

static void a_connection_moves_only_once_its_packets_are_gone(void **state) {
    (void)state;
    assert_int_equal(owner_in_turn(id_of(7, 1, 0), 3), 3);
    assert_int_equal(owner_in_turn(id_of(7, 1, 0) | 1, 4), 3); // the other direction
    assert_int_equal(owner_in_turn(id_of(7, 2, 0), 5), 5);
    retire_up_to(submitted += LEASE_PACKETS);
    assert_int_equal(owner_in_turn(id_of(7, 1, 0), 6), 6);
}

static void check_owner(const struct in_flight *packet) {
    for (u32 seqn = retired; packet->owner != NO_OWNER && seqn != submitted; seqn++) {
        const struct in_flight *other = &packets[seqn % SLOTS];
        if (other->owner != NO_OWNER && other->task.id == packet->task.id)
            assert_int_equal(other->owner, packet->owner);
    }
}

// The connections have few words and tags between them.
static void run_until_empty(u64 *random, u32 count, u32 most_in_flight) {
    for (u32 end = submitted + count; retired != end;) {
        while (submitted != end && submitted - retired < most_in_flight) {
            u64 draw = random_next(random);
            submit(id_of(draw % 300, 1 + draw / 300 % 3, draw / 900 % 2));
        }
        for (u32 i = 0, in_flight = submitted - retired; i < in_flight; i++) {
            struct in_flight *packet =
                &packets[(retired + random_next(random) % in_flight) % SLOTS];
            bool had_owner = packet->owner != NO_OWNER;
            read_on(packet, random_next(random) % OWNERS);
            if (!had_owner)
                check_owner(packet);
        }
        while (retired != submitted && packets[retired % SLOTS].owner != NO_OWNER)
            retire_up_to(retired + 1);
    }
}

static void packets_in_flight_share_their_connections_owner(void **state) {
    (void)state;
    u64 random = 1;
    retire_up_to(submitted);
    for (u32 round = 0; round < 200; round++) {
        run_until_empty(&random, 1500, 1 + random_next(&random) % SLOTS);
        // The ends of old leases come round again, just ahead of the new packets.
        retire_up_to(submitted += WRAP - random_next(&random) % (6 * SLOTS));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_connection_moves_only_once_its_packets_are_gone),
        cmocka_unit_test(packets_in_flight_share_their_connections_owner)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
