#include "plan/select/mix.h"

#include <glib.h>
#include <setjmp.h>

#include <cmocka.h>

static void test_worked_rankings(void **state G_GNUC_UNUSED)
{
    static const size_t plain[] = {7, 2, 9, 4, 1, 6, 0, 5, 3, 8};
    static const size_t odd_first[] = {7, 3, 5, 1, 9, 6, 2, 0, 8, 4};
    bool priority[10] = {0};
    size_t ranking[10];
    mix_rank(priority, 10, ranking);
    assert_memory_equal(ranking, plain, sizeof plain);
    for (size_t i = 1; i < 10; i += 2)
        priority[i] = true;
    mix_rank(priority, 10, ranking);
    assert_memory_equal(ranking, odd_first, sizeof odd_first);
}

static void test_the_count_rounds_up_in_binary64(void **state G_GNUC_UNUSED)
{
    assert_int_equal(mix_count(100, 0.07), 8);
    assert_int_equal(mix_count(100, 0.55), 56);
    assert_int_equal(mix_count(25, 0.28), 8);
    assert_int_equal(mix_count(10, 0.2), 2);
    assert_int_equal(mix_count(1, 0.001), 1);
    assert_int_equal(mix_count(0, 1), 0);
}

/* A selection is the start of the ranking, so these two make a rising ratio only add layers. */
static void test_the_count_grows_from_none_to_all(void **state G_GNUC_UNUSED)
{
    for (size_t count = 0; count < 200; count++) {
        assert_int_equal(mix_count(count, 0), 0);
        for (int percent = 1; percent <= 100; percent++)
            assert_in_range(mix_count(count, percent / 100.0),
                            mix_count(count, (percent - 1) / 100.0), count);
        assert_int_equal(mix_count(count, 1), count);
    }
}

static void test_each_layer_is_ranked_once_and_priority_first(void **state G_GNUC_UNUSED)
{
    enum { MOST = 130 };
    for (size_t count = 0; count <= MOST; count++) {
        for (size_t every = 1; every < 9; every++) {
            bool priority[MOST] = {0}, seen[MOST] = {0};
            size_t ranking[MOST];
            for (size_t i = 0; i < count; i += every)
                priority[i] = true;
            mix_rank(priority, count, ranking);
            for (size_t rank = 0; rank < count; rank++) {
                assert_in_range(ranking[rank], 0, count - 1);
                assert_false(seen[ranking[rank]]);
                seen[ranking[rank]] = true;
                assert_int_equal(priority[ranking[rank]], rank * every < count);
            }
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_worked_rankings),
        cmocka_unit_test(test_the_count_rounds_up_in_binary64),
        cmocka_unit_test(test_the_count_grows_from_none_to_all),
        cmocka_unit_test(test_each_layer_is_ranked_once_and_priority_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
