#include "eval/measurements.h"

#include <float.h>
#include <math.h>
#include <setjmp.h>

#include <cmocka.h>

enum { ROWS = 3, MAX_COLUMNS = 70 };

static void assert_close(double actual, double expected)
{
    if (!(fabs(actual - expected) <= 1e-6 * fabs(expected)))
        fail_msg("%.17g is not %.17g", actual, expected);
}

static void check_against_a_plain_loop(size_t columns, double scale)
{
    float weights[ROWS * MAX_COLUMNS], decoded[ROWS * MAX_COLUMNS];
    size_t count = ROWS * columns;
    double signal = 0, noise = 0, dot = 0, length = 0, peak = 0, worst = 0;
    for (size_t i = 0; i < count; i++) {
        double w = weights[i] = (float)(scale * sin((double)i + 1));
        double d = decoded[i] = (float)(0.9 * w + 0.05 * scale * cos(7.0 * (double)i));
        signal += w * w;
        noise += (w - d) * (w - d);
        dot += w * d;
        length += d * d;
        peak = fmax(peak, fabs(w));
        worst = fmax(worst, fabs(w - d));
    }
    ErrorStats stats = {0}, rest = {0};
    stats_add(&stats, weights, decoded, 1, columns);
    stats_add(&rest, weights + columns, decoded + columns, ROWS - 1, columns);
    stats_merge(&stats, &rest);
    assert_int_equal(stats.count, count);
    assert_close(stats_nmse(&stats), noise / signal);
    assert_close(stats_rms(&stats), sqrt(signal / (double)count));
    assert_close(stats_rmse(&stats), sqrt(noise / (double)count));
    assert_close(stats_cosine(&stats), dot / sqrt(signal) / sqrt(length));
    assert_close(stats.peak, peak);
    assert_close(stats.peak_error, worst);
}

static void test_any_length_and_magnitude(void **state G_GNUC_UNUSED)
{
    static const double scales[] = {1, 3e38, 1e-25, 1e-41};
    for (size_t columns = 1; columns <= MAX_COLUMNS; columns++)
        for (size_t i = 0; i < G_N_ELEMENTS(scales); i++)
            check_against_a_plain_loop(columns, scales[i]);
}

static void test_an_error_can_pass_the_range_of_a_float(void **state G_GNUC_UNUSED)
{
    ErrorStats stats = {0};
    stats_add(&stats, (const float[]){FLT_MAX, 0}, (const float[]){-FLT_MAX, 0}, 1, 2);
    assert_close(stats_nmse(&stats), 4);
    assert_close(stats_cosine(&stats), -1);
}

static void test_zeros_have_no_error(void **state G_GNUC_UNUSED)
{
    const float zeros[5] = {0};
    ErrorStats stats = {0};
    assert_close(stats_rmse(&stats), 0);
    stats_add(&stats, zeros, zeros, 1, 5);
    assert_close(stats_nmse(&stats), 0);
    assert_close(stats_cosine(&stats), 1);
}

static void test_outliers_are_judged_within_their_row(void **state G_GNUC_UNUSED)
{
    float weights[2 * 33];
    for (size_t i = 0; i < G_N_ELEMENTS(weights); i++)
        weights[i] = i < 33 ? 1 : 1000;
    weights[32] = -20;
    ErrorStats stats = {0};
    stats_add(&stats, weights, weights, 2, 33);
    assert_int_equal(stats.outliers, 1);
}

static void test_the_error_as_shown(void **state G_GNUC_UNUSED)
{
    assert_string_equal(nmse_text(0).text, "0%");
    assert_string_equal(nmse_text(1e-12).text, "<0.01%");
    assert_string_equal(nmse_text(0.0025).text, "5.00%");
    assert_string_equal(nmse_text(0.009999).text, "10.0%");
    assert_string_equal(nmse_text(4).text, "200%");
    assert_close(nmse_decibels(0.01), 20);
}

static void a_partial_sum_guesses_each_type_from_its_own_kind(void **state G_GNUC_UNUSED)
{
    ErrorSum sum = {0};
    error_sum_add(&sum, (NmseEstimate){0, CERTAINTY_EXACT}, TYPE_BF16, 400);
    error_sum_add(&sum, (NmseEstimate){0.125F, CERTAINTY_EXACT}, TYPE_Q6_K, 200);
    assert_int_equal(error_sum_estimate(&sum).certainty, CERTAINTY_EXACT);
    error_sum_add(&sum, (NmseEstimate){0, CERTAINTY_UNKNOWN}, TYPE_Q4_K, 199);
    assert_int_equal(error_sum_estimate(&sum).certainty, CERTAINTY_UNKNOWN);
    error_sum_add(&sum, (NmseEstimate){0.5F, CERTAINTY_ESTIMATE}, TYPE_Q4_K, 1);
    assert_int_equal(error_sum_estimate(&sum).certainty, CERTAINTY_ESTIMATE);
    assert_true(error_sum_estimate(&sum).nmse == (0.125F + 0.5F) / 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_partial_sum_guesses_each_type_from_its_own_kind),
        cmocka_unit_test(test_any_length_and_magnitude),
        cmocka_unit_test(test_an_error_can_pass_the_range_of_a_float),
        cmocka_unit_test(test_zeros_have_no_error),
        cmocka_unit_test(test_outliers_are_judged_within_their_row),
        cmocka_unit_test(test_the_error_as_shown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
