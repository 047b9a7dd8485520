/* How closely each block type gives weights back, ordinary ones and hard ones. */
#include "quant/codec.h"
#include "quant/ggml/codebook/codebook.h"

#include <float.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { ROWS = 32, COLUMNS = 512, COUNT = ROWS * COLUMNS };

/* Of normal weights, as a share of their energy: a little above what ggml's searches leave. */
static const double error_limits[] = {
    [TYPE_IQ2_XXS] = 0.122, [TYPE_IQ2_XS] = 0.093, [TYPE_IQ2_S] = 0.07,   [TYPE_IQ3_XXS] = 0.0345,
    [TYPE_IQ3_S] = 0.0195,  [TYPE_Q2_K] = 0.078,   [TYPE_Q3_K] = 0.0235,  [TYPE_IQ4_XS] = 0.0061,
    [TYPE_IQ4_NL] = 0.006,  [TYPE_Q4_0] = 0.0074,  [TYPE_Q4_K] = 0.0053,  [TYPE_Q4_1] = 0.0055,
    [TYPE_Q5_0] = 0.0018,   [TYPE_Q5_K] = 0.00133, [TYPE_Q5_1] = 0.0013,  [TYPE_Q6_K] = 0.00032,
    [TYPE_Q8_0] = 0.00003,  [TYPE_MXFP4] = 0.0133, [TYPE_NVFP4] = 0.0075,
};

static TypeId tested;
static float weights[COUNT], importance[COLUMNS], decoded[COUNT];

static void fill_normal(float deviation)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (size_t i = 0; i < COUNT; i++) {
        double radius = sqrt(-2 * log(1 - g_rand_double(random)));
        weights[i] = (float)(deviation * radius * cos(2 * G_PI * g_rand_double(random)));
    }
}

/* A scale that is not finite would show in the decoded weights. */
static void round_trip(const float *column_importance)
{
    const Type *type = type_get(tested);
    g_autofree uint8_t *blocks = g_malloc(type_bytes(type, COUNT));
    codec_encode(type, weights, ROWS, COLUMNS, column_importance, blocks);
    codec_decode(type, blocks, COUNT, decoded);
    assert_true(isfinite(codec_peak(decoded, COUNT)));
}

static double relative_error(const float *column_importance)
{
    double error = 0, energy = 0;
    for (size_t i = 0; i < COUNT; i++) {
        double cost = column_importance ? column_importance[i % COLUMNS] : 1;
        error += cost * pow((double)weights[i] - decoded[i], 2);
        energy += cost * pow(weights[i], 2);
    }
    return error / energy;
}

static void assert_error_within(double times_the_limit)
{
    double error = relative_error(NULL), limit = times_the_limit * error_limits[tested];
    if (!(error <= limit))
        fail_msg("%s has an error of %g, above %g", type_get(tested)->name, error, limit);
}

static void normal_weights_come_back_closely_at_any_size(void **state)
{
    (void)state;
    const float deviations[] = {0.002F, 0.02F, 1, type_get(tested)->largest / 5};
    for (size_t i = 0; i < G_N_ELEMENTS(deviations); i++) {
        fill_normal(deviations[i]);
        round_trip(NULL);
        /* Without a tensor's scale, NVFP4's steps for small weights are subnormal, and few. */
        assert_error_within(tested != TYPE_NVFP4 || i > 1 ? 1 : i == 1 ? 1.2 : 3.2);
    }
}

static void zeros_decode_to_zeros(void **state)
{
    (void)state;
    fill_normal(1);
    memset(weights, 0, COLUMNS * sizeof(float));
    memset(weights + COLUMNS + 32, 0, 32 * sizeof(float));
    round_trip(NULL);
    assert_true(codec_peak(decoded, COLUMNS) == 0);
    /* A codebook has no level of zero, so it takes the least of its steps. */
    assert_true(codec_peak(decoded + COLUMNS + 32, 32) <=
                (type_has_codebook(type_get(tested)) ? 0.04F : 0));
}

static void vanishing_weights_stay_small(void **state)
{
    (void)state;
    for (int exponent = -149; exponent < -12; exponent += 3) {
        fill_normal(ldexpf(1, exponent));
        round_trip(NULL);
        assert_true(codec_peak(decoded, COUNT) <= 2 * codec_peak(weights, COUNT));
        /* NVFP4's least magnitude is 2^-10, so without a tensor's scale these round to zero. */
        if (exponent > -20 && tested != TYPE_NVFP4)
            assert_true(relative_error(NULL) < 0.2);
    }
}

static void the_largest_weights_are_reached(void **state)
{
    (void)state;
    float largest = type_get(tested)->largest;
    /* Some codebooks hold only an even number of negative weights, so there signs go in pairs. */
    size_t sign_mask = type_has_codebook(type_get(tested)) ? ~(size_t)1 : SIZE_MAX;
    fill_normal(largest);
    for (size_t i = 0; i < COUNT; i++)
        weights[i] = i < COLUMNS       ? largest
                     : i < 2 * COLUMNS ? -largest
                                       : copysignf(largest, weights[i & sign_mask]);
    round_trip(NULL);
    /* A codebook need not have a vector of equal levels. */
    if (type_has_codebook(type_get(tested))) {
        assert_error_within(1);
        return;
    }
    for (size_t i = 0; i < COUNT; i++)
        assert_true(fabsf(decoded[i] - weights[i]) <= 0.15F * largest);
}

static void constant_and_one_sided_blocks_are_kept(void **state)
{
    (void)state;
    const float deviations[] = {0, 1e-7F, 1e-3F, 0.3F};
    for (size_t k = 0; k < G_N_ELEMENTS(deviations); k++) {
        fill_normal(deviations[k]);
        for (size_t i = 0; i < COUNT; i++)
            weights[i] += i < COUNT / 2 ? 1.3F : -1.3F;
        round_trip(NULL);
        /* Under any power of two, MXFP4's levels nearest to 1.3 are 1 and 1.5. */
        assert_error_within(tested == TYPE_MXFP4 ? 2 : 1);
    }
}

static void importance_moves_error_to_the_other_columns(void **state)
{
    (void)state;
    fill_normal(1);
    for (size_t i = 0; i < COLUMNS; i++)
        importance[i] = i % 11 == 0 ? 100 : 1;
    round_trip(NULL);
    double unaware = relative_error(importance);
    round_trip(importance);
    /* Importance acts through the step, and MXFP4's lie a factor of two apart. */
    assert_true(relative_error(importance) < (tested == TYPE_MXFP4 ? 0.97 : 0.8) * unaware);
}

static void only_the_ratios_of_importance_matter(void **state)
{
    (void)state;
    fill_normal(1);
    static float expected[COUNT];
    const int exponents[] = {0, -126, 123};
    for (size_t k = 0; k < G_N_ELEMENTS(exponents); k++) {
        for (size_t i = 0; i < COLUMNS; i++)
            importance[i] = ldexpf((float)(1 + i % 23), exponents[k]);
        round_trip(importance);
        if (k == 0)
            memcpy(expected, decoded, sizeof expected);
        assert_memory_equal(decoded, expected, sizeof expected);
    }
}

static void equal_importance_is_unweighted_even_if_zero(void **state)
{
    (void)state;
    fill_normal(1);
    const float values[] = {0, -0.0F, FLT_TRUE_MIN, FLT_MAX};
    for (size_t k = 0; k < G_N_ELEMENTS(values); k++) {
        for (size_t i = 0; i < COLUMNS; i++)
            importance[i] = i / 32 % 3 ? values[k] : 1;
        round_trip(importance);
        assert_error_within(1);
    }
}

static void weights_without_importance_are_not_erased(void **state)
{
    (void)state;
    fill_normal(1);
    for (size_t period = 2; period <= 32; period *= 2) {
        for (size_t i = 0; i < COLUMNS; i++)
            importance[i] = i % period == 0 ? 1 : 0;
        round_trip(importance);
        /* A vector can give up one weight for another. */
        assert_error_within(type_has_codebook(type_get(tested)) ? 5 : 3);
        for (size_t i = 0; i < COLUMNS; i++)
            importance[i] = i % period == 0 ? FLT_MAX : FLT_MIN;
        round_trip(importance);
        assert_true(relative_error(NULL) < 0.5);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(normal_weights_come_back_closely_at_any_size),
        cmocka_unit_test(zeros_decode_to_zeros),
        cmocka_unit_test(vanishing_weights_stay_small),
        cmocka_unit_test(the_largest_weights_are_reached),
        cmocka_unit_test(constant_and_one_sided_blocks_are_kept),
        cmocka_unit_test(importance_moves_error_to_the_other_columns),
        cmocka_unit_test(only_the_ratios_of_importance_matter),
        cmocka_unit_test(equal_importance_is_unweighted_even_if_zero),
        cmocka_unit_test(weights_without_importance_are_not_erased),
    };
    int failures = 0;
    for (tested = 0; tested < G_N_ELEMENTS(error_limits); tested++) {
        print_message("%s\n", type_get(tested)->name);
        failures += cmocka_run_group_tests(tests, NULL, NULL);
    }
    return failures > 0;
}
