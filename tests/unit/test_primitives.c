// Small pieces against plain references.
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/proto/http_head.h"
#include "kernels/proto/http_target.h"
#include "kernels/search/patterns.h"
#include "kernels/util/checksum.h"
#include "tests/unit/support/testing.h"
#include "tools/bench/quantiles.h"

static struct text text_of_string(const char *string) {
    return text_of((const u8 *)string, strlen(string));
}

static u32 plain_sum(const u8 *bytes, u32 length) {
    u32 sum = 0;
    for (u32 i = 0; i < length; i++) {
        sum += i % 2 ? bytes[i] : (u32)bytes[i] << 8;
        sum = (sum & 0xffff) + (sum >> 16);
    }
    return sum;
}

static void the_vector_sum_agrees_with_a_plain_one(void **state) {
    (void)state;
    static u8 bytes[MAX_FRAME_BYTES];
    u64 random = 1;
    random_fill(&random, bytes, sizeof bytes);
    for (u32 start = 0; start < 5; start++)
        for (u32 length = 0; length < 300; length++)
            assert_int_equal(sum_bytes(tile_of_width(1), bytes + start, length),
                             plain_sum(bytes + start, length));
    memset(bytes + 1, 0xff, sizeof bytes - 1);
    assert_int_equal(sum_bytes(tile_of_width(1), bytes, sizeof bytes),
                     plain_sum(bytes, sizeof bytes));
}

static void random_word(u64 *random, const char *letters, char *word) {
    u32 length = random_next(random) % 8;
    for (u32 i = 0; i < length; i++)
        word[i] = letters[random_next(random) % strlen(letters)];
    word[length] = '\0';
}

static void patterns_agree_with_fnmatch(void **state) {
    (void)state;
    u64 random = 1;
    for (u32 i = 0; i < 100000; i++) {
        char pattern[8] = "";
        char value[8] = "";
        bool nocase = i % 2;
        random_word(&random, nocase ? "aab/*" : "aAb/*", pattern);
        random_word(&random, "aaAb/*", value);
        assert_int_equal(pattern_matches(text_of_string(pattern), text_of_string(value), nocase),
                         fnmatch(pattern, value, nocase ? FNM_CASEFOLD : 0) == 0);
    }
}

static void paths_are_normalised(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"/a/b/c/./../../g", "/a/g"}, {"//a///b", "/a/b"},  {"/..", "/"},
        {"/../../a", "/a"},           {"/a/..", "/"},       {"/a/b/.", "/a/b/"},
        {"/a/.../b", "/a/.../b"},     {"/a/..b", "/a/..b"}, {"/x/%2e%2E/a", "/a"},
        {"/x%2f..%2fa", "/a"},        {"/%2561", "/%61"},   {"/%6", "/%6"},
        {"/%zz%61", "/%zza"},         {"/a//../b", "/b"},   {"/.git", "/.git"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        u8 out[32];
        out[http_normalise_path(text_of_string(cases[i][0]), false, out).length] = '\0';
        assert_string_equal((char *)out, cases[i][1]);
    }
}

static void tokens_are_those_of_rfc_9110(void **state) {
    (void)state;
    for (u32 byte = 1; byte <= 0xff; byte++)
        assert_int_equal(byte_is_token(byte), byte_is_letter(byte) || byte_is_digit(byte) ||
                                                  strchr("!#$%&'*+-.^_`|~", (int)byte));
}

static void quantiles_are_at_most_a_bucket_high(void **state) {
    (void)state;
    for (u64 value = 1; value < 1ULL << 50; value += value / 3 + 1) {
        struct histogram *histogram = allocate(1, sizeof *histogram);
        histogram_add(histogram, 0);
        histogram_add(histogram, value);
        histogram_add(histogram, 2 * value);
        assert_in_range(histogram_quantile(histogram, 0.5), value, value + value / 64);
        assert_true(histogram_quantile(histogram, 0.99) >= 2 * value);
        free(histogram);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_vector_sum_agrees_with_a_plain_one),
        cmocka_unit_test(patterns_agree_with_fnmatch),
        cmocka_unit_test(paths_are_normalised),
        cmocka_unit_test(tokens_are_those_of_rfc_9110),
        cmocka_unit_test(quantiles_are_at_most_a_bucket_high),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
