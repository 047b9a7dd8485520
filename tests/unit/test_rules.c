/* Edits of tensors become short rules that change those tensors and no others. */
#include "plan/layout/layout.h"
#include "plan/select/rule_editing.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static Catalog *catalog;
static TensorTree *tree;

static int open_demo(void **state G_GNUC_UNUSED)
{
    g_autoptr(Plan) plan = plan_new();
    plan_put(plan, OPTION_MODEL, MODEL_DEMO, ORIGIN_FLAG);
    catalog = catalog_open(plan, NULL, NULL);
    tree = tensor_tree_new(catalog->export);
    return 0;
}

static int close_demo(void **state G_GNUC_UNUSED)
{
    tensor_tree_free(tree);
    catalog_free(catalog);
    return 0;
}

static bool *select_names(const char *regex)
{
    bool *selected = g_new(bool, catalog->count);
    for (size_t i = 0; i < catalog->count; i++)
        selected[i] = g_regex_match_simple(regex, catalog->tensors[i].source_name, 0, 0);
    return selected;
}

static void exclude(Plan *plan, const char *regex, bool excluded)
{
    g_autofree bool *selected = select_names(regex);
    rules_exclude(plan, catalog, tree, selected, excluded);
}

static void set_type(Plan *plan, const char *regex, const char *type)
{
    g_autofree bool *selected = select_names(regex);
    rules_set_type(plan, catalog, tree, selected, type ? type_named(type) : NULL);
}

static void assert_rules(const Plan *plan, OptionId option, const char *expected)
{
    g_autoptr(GString) rules = g_string_new(NULL);
    for (size_t i = 0; i < plan_count(plan, option); i++)
        g_string_append_printf(rules, "%s%s", i ? " " : "", plan_value(plan, option, i)->text);
    assert_string_equal(rules->str, expected);
}

static void exclusions_of_one_role_merge_into_one_pattern(void **state G_GNUC_UNUSED)
{
    g_autoptr(Plan) plan = plan_new();
    exclude(plan, "layers.0.mlp.down", true);
    assert_rules(plan, OPTION_EXCLUDE, "layers.0.mlp.down_proj");
    exclude(plan, "layers.[125].mlp.down", true);
    assert_rules(plan, OPTION_EXCLUDE, "layers.[0-2,5].mlp.down_proj");
    exclude(plan, "layers.[3467].mlp.down", true);
    assert_rules(plan, OPTION_EXCLUDE, "down_proj");
    exclude(plan, "layers.7.mlp.down", false);
    assert_rules(plan, OPTION_EXCLUDE, "layers.[0-6].mlp.down_proj");
}

static void whole_blocks_and_modules_are_named_as_such(void **state G_GNUC_UNUSED)
{
    g_autoptr(Plan) plan = plan_new();
    exclude(plan, "layers.[07]|self_attn|lm_head", true);
    assert_rules(plan, OPTION_EXCLUDE, "self_attn layers.[0,7] lm_head");
    exclude(plan, ".", true);
    assert_rules(plan, OPTION_EXCLUDE, "*");
}

static void rarer_types_follow_as_exceptions(void **state G_GNUC_UNUSED)
{
    g_autoptr(Plan) plan = plan_new();
    set_type(plan, "layers.3.mlp.up", "Q8_0");
    set_type(plan, "layers.[^3].mlp.up", "Q5_K");
    assert_rules(plan, OPTION_SET, "up_proj=Q5_K layers.3.mlp.up_proj=Q8_0");
    set_type(plan, "up_proj", NULL);
    assert_rules(plan, OPTION_SET, "");
}

static void the_users_patterns_stay_while_they_hold(void **state G_GNUC_UNUSED)
{
    g_autoptr(Plan) plan = plan_new();
    plan_put(plan, OPTION_EXCLUDE, "re:attn_[qk]", ORIGIN_FLAG);
    plan_put(plan, OPTION_EXCLUDE, "vision_tower", ORIGIN_FLAG);
    plan_put(plan, OPTION_EXCLUDE, "norm", ORIGIN_FLAG);
    exclude(plan, "lm_head", true);
    assert_rules(plan, OPTION_EXCLUDE, "re:attn_[qk] vision_tower norm lm_head");
    exclude(plan, "k_proj", false);
    assert_rules(plan, OPTION_EXCLUDE, "vision_tower norm q_proj lm_head");
}

static void random_edits_change_exactly_their_tensors(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(4);
    g_autoptr(Plan) plan = plan_new();
    g_autofree bool *selected = g_new0(bool, catalog->count);
    g_autofree bool *excluded = g_new0(bool, catalog->count);
    g_autofree const Type **types = g_new0(const Type *, catalog->count);
    for (int edit = 0; edit < 300; edit++) {
        int kind = g_rand_int_range(random, 0, 6);
        const Type *type = kind < 3 ? type_get((TypeId)kind) : NULL;
        double density = g_rand_double(random);
        for (size_t i = 0; i < catalog->count; i++) {
            selected[i] = g_rand_double(random) < density * density;
            types[i] = selected[i] && kind <= 3 ? type : types[i];
            excluded[i] = selected[i] && kind > 3 ? kind == 4 : excluded[i];
        }
        if (kind <= 3)
            rules_set_type(plan, catalog, tree, selected, type);
        else
            rules_exclude(plan, catalog, tree, selected, kind == 4);

        g_autoptr(Layout) layout = layout_new(catalog, plan, NULL, NULL, NULL, NULL);
        assert_non_null(layout);
        for (size_t i = 0; i < catalog->count; i++) {
            Reason expected = catalog->tensors[i].fixed_type ? REASON_FIXED
                              : excluded[i]                  ? REASON_EXCLUDED
                              : types[i]                     ? REASON_RULE
                                                             : REASON_PRESET;
            assert_int_equal(layout->choices[i].reason, expected);
            assert_true(expected != REASON_RULE || layout->tensors[i].type == types[i]);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exclusions_of_one_role_merge_into_one_pattern),
        cmocka_unit_test(whole_blocks_and_modules_are_named_as_such),
        cmocka_unit_test(rarer_types_follow_as_exceptions),
        cmocka_unit_test(the_users_patterns_stay_while_they_hold),
        cmocka_unit_test(random_edits_change_exactly_their_tensors),
    };
    return cmocka_run_group_tests(tests, open_demo, close_demo);
}
