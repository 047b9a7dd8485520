/* What the planner asks about budgets, held to the layouts that those budgets give. */
#include "job/job.h"
#include "plan/select/budget.h"

#include <inttypes.h>
#include <math.h>
#include <setjmp.h>

#include <cmocka.h>

typedef struct {
    Catalog *catalog;
    Layout *layout; /* of the preset */
    Costs *costs;
} Fixture;

static int open_demo(void **state, const char *type)
{
    g_autoptr(Plan) plan = plan_new();
    plan_put(plan, OPTION_MODEL, MODEL_DEMO, ORIGIN_FLAG);
    plan_put(plan, OPTION_TYPE, type, ORIGIN_FLAG);
    plan_put(plan, OPTION_EXCLUDE, "layers.0.mlp", ORIGIN_FLAG);
    Fixture *fixture = *state = g_new(Fixture, 1);
    fixture->catalog = catalog_open(plan, NULL, NULL);
    fixture->layout = layout_new(fixture->catalog, plan, NULL, NULL, NULL, NULL);
    Job job = {.threads = 2, .progress = &(Progress){0}};
    fixture->costs = job_measure_costs(&job, fixture->layout, COSTS_BY_ERROR, NULL);
    return fixture->costs ? 0 : -1;
}

static int close_demo(void **state)
{
    Fixture *fixture = *state;
    costs_unref(fixture->costs);
    layout_free(fixture->layout);
    catalog_free(fixture->catalog);
    g_free(fixture);
    return 0;
}

static Layout *with(const Fixture *fixture, OptionId option, const char *text)
{
    g_autoptr(Plan) plan = plan_copy(fixture->layout->plan);
    plan_put(plan, option, text, ORIGIN_PLANNER);
    return layout_new(fixture->catalog, plan, NULL, NULL, fixture->costs, NULL);
}

static Layout *within(const Fixture *fixture, uint64_t bytes)
{
    return with(fixture, OPTION_SIZE, text_short("%" PRIu64, bytes).text);
}

static void test_the_range_is_what_budgets_reach(void **state)
{
    const Fixture *fixture = *state;
    SizeRange range = budget_range(fixture->layout);
    g_autoptr(Layout) least = within(fixture, range.least);
    g_autoptr(Layout) greatest = within(fixture, range.greatest);
    assert_null(within(fixture, range.least - 1));
    assert_false(layout_is_provisional(least));
    assert_int_equal(least->bytes, range.least);
    assert_int_equal(greatest->bytes, range.greatest);
    assert_true(budget_cost(greatest, fixture->costs) == 0);
}

static void test_larger_budgets_cost_less_and_none_more_than_a_preset(void **state)
{
    const Fixture *fixture = *state;
    SizeRange range = budget_range(fixture->layout);
    double before = INFINITY;
    for (uint64_t tenths = 0; tenths <= 10; tenths++) {
        uint64_t bytes = range.least + (range.greatest - range.least) * tenths / 10;
        g_autoptr(Layout) layout = within(fixture, bytes);
        assert_true(layout->bytes <= bytes && budget_cost(layout, fixture->costs) < before);
        before = budget_cost(layout, fixture->costs);
    }
    g_autoptr(Layout) rival = within(fixture, fixture->layout->bytes);
    assert_true(budget_cost(rival, fixture->costs) <= budget_cost(fixture->layout, fixture->costs));
}

static void test_a_bargain_is_what_its_rule_brings(void **state)
{
    const Fixture *fixture = *state;
    g_autoptr(GArray) upgrades = budget_upgrades(fixture->layout, fixture->costs, 5);
    assert_int_equal(upgrades->len, 5);
    double worth = INFINITY, before = budget_cost(fixture->layout, fixture->costs);
    for (guint i = 0; i < upgrades->len; i++) {
        Upgrade upgrade = g_array_index(upgrades, Upgrade, i);
        assert_true(upgrade.saving / (double)upgrade.bytes <= worth);
        worth = upgrade.saving / (double)upgrade.bytes;
        g_autofree char *rule = g_strjoin(
            "=", fixture->catalog->tensors[upgrade.tensor].source_name, upgrade.type->name, NULL);
        g_autoptr(Layout) layout = with(fixture, OPTION_SET, rule);
        assert_in_range(layout->bytes - fixture->layout->bytes, upgrade.bytes - 32,
                        upgrade.bytes + 32);
        assert_true(fabs((before - budget_cost(layout, fixture->costs)) / upgrade.saving - 1) <
                    1e-4);
    }
}

static void test_costs_of_another_plan_are_not_taken(void **state)
{
    const Fixture *fixture = *state;
    g_autoptr(Plan) plan = plan_copy(fixture->layout->plan);
    plan_put(plan, OPTION_BPW, "12", ORIGIN_FLAG);
    plan_put(plan, fixture->layout->target.format->block_types ? OPTION_LORA : OPTION_GROUP_SIZE,
             "32", ORIGIN_FLAG);
    g_autoptr(Layout) layout = layout_new(fixture->catalog, plan, NULL, NULL, fixture->costs, NULL);
    assert_true(layout_is_provisional(layout));
    assert_in_range(layout->bytes, layout->budget * 99 / 100, layout->budget);
}

static int open_as_gguf(void **state)
{
    return open_demo(state, "Q4_K_M");
}

static int open_as_folder(void **state)
{
    return open_demo(state, "int4");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_range_is_what_budgets_reach),
        cmocka_unit_test(test_larger_budgets_cost_less_and_none_more_than_a_preset),
        cmocka_unit_test(test_a_bargain_is_what_its_rule_brings),
        cmocka_unit_test(test_costs_of_another_plan_are_not_taken),
    };
    return cmocka_run_group_tests(tests, open_as_gguf, close_demo) +
           cmocka_run_group_tests(tests, open_as_folder, close_demo);
}
