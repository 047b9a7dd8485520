#include "plan/select/knapsack.h"

#include <math.h>
#include <setjmp.h>

#include <cmocka.h>

enum { OFFERS = 6 };

typedef struct {
    size_t count;
    Candidate (*candidates)[OFFERS]; /* each at the place of its label */
    Knapsack *knapsack;
} Problem;

/* Costs fall about fourfold with each bit, unevenly, so that some offers are off the hull and some
 * are beaten outright. The first item is `first_size` times as large as the others. */
static Problem problem_new(guint32 seed, size_t count, unsigned first_size)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    Problem problem = {count, g_malloc_n(count, sizeof *problem.candidates),
                       knapsack_new(count, OFFERS)};
    for (size_t i = 0; i < count; i++) {
        uint64_t size = i ? (uint64_t)g_rand_int_range(random, 1, 4) : first_size;
        double scale = (double)size * exp(g_rand_double_range(random, -2, 2));
        Candidate shuffled[OFFERS];
        for (size_t label = 0; label < OFFERS; label++) {
            int bits = g_rand_int_range(random, 2, 9);
            double cost = scale * exp2(-2 * bits + g_rand_double_range(random, -1.5, 1.5));
            shuffled[label] = problem.candidates[i][label] =
                (Candidate){size * (uint64_t)bits, (float)cost, (uint8_t)label};
        }
        knapsack_add(problem.knapsack, shuffled, OFFERS);
    }
    return problem;
}

/* A new array with the least cost at every capacity, by the textbook's table. */
static double *least_costs(const Problem *problem, uint64_t most)
{
    double *least = g_new0(double, most + 1);
    for (size_t i = 0; i < problem->count; i++) {
        for (uint64_t capacity = most + 1; capacity-- > 0;) {
            double best = INFINITY;
            for (const Candidate *candidate = problem->candidates[i];
                 candidate < problem->candidates[i] + OFFERS; candidate++)
                if (candidate->bytes <= capacity)
                    best = MIN(best, least[capacity - candidate->bytes] + candidate->cost);
            least[capacity] = best;
        }
    }
    return least;
}

static void check_capacities(Problem problem, double tolerance)
{
    enum { STEPS = 12 };
    uint64_t first = knapsack_smallest(problem.knapsack, NULL).bytes;
    uint64_t last = knapsack_cheapest(problem.knapsack, NULL).bytes;
    g_autofree double *least = least_costs(&problem, last);
    g_autofree uint8_t *labels = g_new(uint8_t, problem.count);
    assert_true(isinf(least[first - 1]));
    for (uint64_t step = 0; step <= STEPS; step++) {
        uint64_t capacity = first + (last - first) * step / STEPS;
        KnapsackTotal load = knapsack_solve(problem.knapsack, capacity, UINT64_MAX, labels),
                      summed = {0};
        for (size_t i = 0; i < problem.count; i++) {
            summed.bytes += problem.candidates[i][labels[i]].bytes;
            summed.cost += problem.candidates[i][labels[i]].cost;
        }
        assert_true(load.bytes == summed.bytes && load.cost == summed.cost);
        assert_true(load.bytes <= capacity);
        assert_true(load.cost <= least[capacity] * (1 + tolerance));
    }
    knapsack_free(problem.knapsack);
    g_free(problem.candidates);
}

static void test_few_items_get_the_least_cost(void **state G_GNUC_UNUSED)
{
    for (guint32 seed = 0; seed < 60; seed++)
        check_capacities(problem_new(seed, 1 + seed % 30, 2), 1e-6);
}

static void test_an_item_that_is_a_third_of_all(void **state G_GNUC_UNUSED)
{
    for (guint32 seed = 0; seed < 8; seed++)
        check_capacities(problem_new(seed, 200, 200), 1e-3);
}

static void test_the_same_among_more_items_than_the_search_takes(void **state G_GNUC_UNUSED)
{
    check_capacities(problem_new(1, 1500, 1500), 1e-3);
}

static void test_equal_items_fill_the_capacity(void **state G_GNUC_UNUSED)
{
    g_autoptr(Knapsack) knapsack = knapsack_new(5000, 3);
    for (size_t i = 0; i < 5000; i++)
        knapsack_add(knapsack, (Candidate[]){{4, 1, 0}, {8, 0.1F, 1}, {16, 0, 2}}, 3);
    assert_int_equal(knapsack_solve(knapsack, 30003, 0, NULL).bytes, 30000);
    assert_int_equal(knapsack_solve(knapsack, 0, 0, NULL).bytes, 20000);
    assert_int_equal(knapsack_solve(knapsack, UINT64_MAX, 0, NULL).bytes, 80000);
}

static void test_spare_bytes_are_spent_only_if_that_costs_little(void **state G_GNUC_UNUSED)
{
    for (int dear = 0; dear < 2; dear++) {
        g_autoptr(Knapsack) knapsack = knapsack_new(2, 2);
        knapsack_add(knapsack, (Candidate[]){{10, 2, 0}, {16, 1, 1}}, 2);
        knapsack_add(knapsack, (Candidate[]){{10, 2, 0}, {20, dear ? 1.1F : 1.01F, 1}}, 2);
        assert_int_equal(knapsack_solve(knapsack, 30, 4, NULL).bytes, 26);
        assert_int_equal(knapsack_solve(knapsack, 30, 1, NULL).bytes, dear ? 26 : 30);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_few_items_get_the_least_cost),
        cmocka_unit_test(test_an_item_that_is_a_third_of_all),
        cmocka_unit_test(test_the_same_among_more_items_than_the_search_takes),
        cmocka_unit_test(test_equal_items_fill_the_capacity),
        cmocka_unit_test(test_spare_bytes_are_spent_only_if_that_costs_little),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
