#include "base/text.h"

#include <setjmp.h>

#include <cmocka.h>

static void assert_new_text(char *actual, const char *expected)
{
    assert_string_equal(actual, expected);
    g_free(actual);
}

static void test_printable_text_escapes_what_a_terminal_would_obey(void **state G_GNUC_UNUSED)
{
    assert_new_text(text_printable("é層 'x'"), "é層 'x'");
    assert_new_text(text_printable("\033[2J\n\177"), "\\x1b[2J\\x0a\\x7f");
    assert_new_text(text_printable("\302\233"), "\\u009b");
    assert_new_text(text_printable("\377x\345\261"), "\\xffx\\xe5\\xb1");
    assert_int_equal(text_width("e\314\201層"), 3);
}

static void test_a_shell_word_is_quoted_only_where_it_must_be(void **state G_GNUC_UNUSED)
{
    assert_new_text(text_shell_word("../a-b_c=1.gguf"), "../a-b_c=1.gguf");
    assert_new_text(text_shell_word(""), "''");
    assert_new_text(text_shell_word("~/*.$x y"), "'~/*.$x y'");
    assert_new_text(text_shell_word("it's"), "'it'\\''s'");
    assert_new_text(text_shell_word("a\n1'"), "$'a\\0121\\047'");
}

static void test_natural_order_is_total(void **state G_GNUC_UNUSED)
{
    static const char *const sorted[] = {"",
                                         "a",
                                         "a.2",
                                         "a.2.b",
                                         "a.10",
                                         "a.10b",
                                         "a.11",
                                         "a.99999999999999999999998",
                                         "a.99999999999999999999999",
                                         "a.b",
                                         "é"};
    for (size_t i = 0; i < G_N_ELEMENTS(sorted); i++) {
        for (size_t j = 0; j < G_N_ELEMENTS(sorted); j++) {
            int order = text_compare_naturally(sorted[i], sorted[j]);
            assert_int_equal(order < 0, i < j);
            assert_int_equal(order > 0, i > j);
        }
    }
    assert_int_not_equal(text_compare_naturally("a.01", "a.1"), 0);
}

static void test_amounts_change_unit_at_its_size(void **state G_GNUC_UNUSED)
{
    assert_string_equal(text_bytes(1023).text, "1023 B");
    assert_string_equal(text_bytes(1024).text, "1.00 KiB");
    assert_string_equal(text_bytes(UINT64_C(9) << 29).text, "4.50 GiB");
    assert_string_equal(text_bytes_up(UINT64_C(9) << 29).text, "4.50 GiB");
    assert_string_equal(text_bytes_up((UINT64_C(9) << 29) + 1).text, "4.51 GiB");
    assert_string_equal(text_count(999999).text, "1.00M");
    assert_string_equal(text_duration(59.96).text, "1 min 00 s");
    assert_string_equal(text_duration(3720).text, "1 h 02 min");
}

static void test_sizes_are_read_with_their_units(void **state G_GNUC_UNUSED)
{
    uint64_t bytes = 0;
    assert_true(text_parse_bytes("4.5 GiB", &bytes));
    assert_int_equal(bytes, UINT64_C(9) << 29);
    assert_true(text_parse_bytes("14gb", &bytes));
    assert_int_equal(bytes, UINT64_C(14000000000));
    static const char *const wrong[] = {"", "-1", "nan", "1e30", "4 GiBs", "1,000"};
    for (size_t i = 0; i < G_N_ELEMENTS(wrong); i++)
        assert_false(text_parse_bytes(wrong[i], &bytes));
}

static void test_slips_are_recognised(void **state G_GNUC_UNUSED)
{
    static const char *const words[] = {"exclude", "type", NULL};
    assert_true(text_same_word("q4-km", "Q4_K_M"));
    assert_false(text_same_word("q4k", "Q4_K_M"));
    assert_string_equal(text_nearest("Exlcude", words), "exclude");
    assert_null(text_nearest("banana", words));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_printable_text_escapes_what_a_terminal_would_obey),
        cmocka_unit_test(test_a_shell_word_is_quoted_only_where_it_must_be),
        cmocka_unit_test(test_natural_order_is_total),
        cmocka_unit_test(test_amounts_change_unit_at_its_size),
        cmocka_unit_test(test_sizes_are_read_with_their_units),
        cmocka_unit_test(test_slips_are_recognised),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
