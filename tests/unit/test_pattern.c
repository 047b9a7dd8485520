#include "plan/options/pattern.h"

#include <setjmp.h>

#include <cmocka.h>

#define NAME "model.layers.12.mlp.down_proj.weight"

static bool matches(const char *text, const char *name)
{
    g_autoptr(Pattern) pattern = pattern_new(text, NULL);
    assert_non_null(pattern);
    return pattern_matches(pattern, name);
}

/* Both lists are separated by spaces. */
static void check(const char *matching, const char *others)
{
    for (int expected = 0; expected < 2; expected++) {
        g_auto(GStrv) texts = g_strsplit(expected ? matching : others, " ", -1);
        for (char **text = texts; *text; text++)
            if (matches(*text, NAME) != expected)
                fail_msg("%s should %smatch", *text, expected ? "" : "not ");
    }
}

static void test_parts_match_whole(void **state G_GNUC_UNUSED)
{
    check(NAME " model weight 12 layers.12 mlp.down_proj",
          "down proj layers.1 2.mlp MLP layers.mlp " NAME ".x");
}

static void test_a_star_is_any_text(void **state G_GNUC_UNUSED)
{
    check("* ** down* *_proj layers.*.down_proj layers.1* m*l*p mlp* *.weight",
          "up* *_pro layers.*.up_proj weight.* *.model");
}

static void test_a_list_holds_numbers_and_ranges(void **state G_GNUC_UNUSED)
{
    check("[12] layers.[0-3,12] layers.[10-12].mlp *.[12-99].* [0-18446744073709551616]",
          "[1] [2] [0-11,13] [13-12] layers.[12].attn 1[2] [12 [12,] [18446744073709551628]");
    assert_true(matches("a[0]", "x.a[0].weight"));
    assert_false(matches("[1]", "x.1b.weight"));
}

static void test_a_regular_expression_searches(void **state G_GNUC_UNUSED)
{
    check("re:own re:^model re:\\.1\\d\\. re:(up|down)_proj", "re:^layers re:proj$ re:MLP");
}

static void test_empty_and_broken_patterns_are_wrong_usage(void **state G_GNUC_UNUSED)
{
    static const char *const texts[] = {"", "re:", "re:(", "re:*a", "re:caf\xe9.up"};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        g_autoptr(GError) error = NULL;
        assert_null(pattern_new(texts[i], &error));
        assert_true(status_is(error, STATUS_USAGE));
    }
}

/* A matcher that tried every way to share the name among the stars would never return. */
static void test_many_stars_finish(void **state G_GNUC_UNUSED)
{
    g_autoptr(GString) text = g_string_new(NULL);
    for (int i = 0; i < 60; i++)
        g_string_append(text, "a*");
    g_autofree char *name = g_strnfill(1000, 'a');
    assert_true(matches(text->str, name));
    assert_false(matches(g_string_append(text, "b")->str, name));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_parts_match_whole),
        cmocka_unit_test(test_a_star_is_any_text),
        cmocka_unit_test(test_a_list_holds_numbers_and_ranges),
        cmocka_unit_test(test_a_regular_expression_searches),
        cmocka_unit_test(test_empty_and_broken_patterns_are_wrong_usage),
        cmocka_unit_test(test_many_stars_finish),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
