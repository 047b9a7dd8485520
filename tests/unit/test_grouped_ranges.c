/* What each range chooses, how scales are stored, and hard inputs. */
#include "grouped_trial.h"
#include "quant/codec.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum { ROWS = 27, COLUMNS = 200, COUNT = ROWS * COLUMNS, LONG_ROW = 1 << 15 };

static float weights[LONG_ROW];

/* Every grain and every way of storing scales. Groups of 20 make more than one run. */
enum { LAYOUT_COUNT = 7 };

static QuantScheme laid_out(size_t kind, size_t layout, RangeMethod range)
{
    static const struct {
        Granularity granularity;
        uint32_t group;
        TypeId scale_type;
        bool double_quant;
    } layouts[LAYOUT_COUNT] = {
        {PER_TENSOR, 0, TYPE_BF16, false}, {PER_CHANNEL, 0, TYPE_F16, false},
        {PER_CHANNEL, 0, TYPE_F32, false}, {PER_GROUP, 50, TYPE_BF16, false},
        {PER_GROUP, 20, TYPE_F32, true},   {PER_GROUP, 67, TYPE_F16, false},
        {PER_TILE, 16, TYPE_F32, false},
    };
    QuantScheme scheme = scheme_of_kind(kind, layouts[layout].group);
    if (layouts[layout].granularity != PER_TILE || scheme.levels == LEVELS_FP8)
        scheme.granularity = layouts[layout].granularity;
    scheme.scale_type = type_get(layouts[layout].scale_type);
    scheme.double_quant = layouts[layout].double_quant;
    scheme.range = range;
    return scheme;
}

static double error_of(QuantScheme scheme, RangeMethod range, size_t rows, size_t columns)
{
    scheme.range = range;
    g_auto(Trial) trial = trial_run(&scheme, weights, rows, columns);
    return trial.error;
}

static void mse_beats_minmax(void **state)
{
    (void)state;
    fill_like_weights(weights, COUNT, 1);
    for (size_t kind = 0; kind < KIND_COUNT; kind++) {
        for (size_t layout = 0; layout < LAYOUT_COUNT; layout++) {
            QuantScheme scheme = laid_out(kind, layout, RANGE_MSE);
            double ratio = error_of(scheme, RANGE_MSE, ROWS, COLUMNS) /
                           error_of(scheme, RANGE_MINMAX, ROWS, COLUMNS);
            if (!(ratio <= (scheme.bits > 4 || scheme.granularity == PER_TENSOR ? 1 : 0.95)))
                fail_msg("kind %zu, layout %zu: %g times minmax's error", kind, layout, ratio);
        }
    }
}

static int compare_floats(const void *one, const void *other)
{
    float a = *(const float *)one, b = *(const float *)other;
    return (a > b) - (a < b);
}

static SharedScales first_scale(QuantScheme scheme, Granularity granularity, RangeMethod range,
                                size_t count)
{
    scheme.granularity = granularity;
    scheme.range = range;
    g_auto(Trial) trial = trial_run(&scheme, weights, 1, count);
    return granularity == PER_TENSOR
               ? trial.coded.shared
               : (SharedScales){.scale = trial.coded.scales[0], .offset = trial.coded.offsets[0]};
}

static void percentiles_are_sorted_values(void **state)
{
    (void)state;
    fill_like_weights(weights, COUNT, 2);
    float sorted[COUNT], sizes[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        sizes[i] = fabsf(sorted[i] = weights[i]);
    qsort(sorted, COUNT, sizeof(float), compare_floats);
    qsort(sizes, COUNT, sizeof(float), compare_floats);
    size_t low = COUNT / 100, high = 99 * COUNT / 100;
    for (Granularity granularity = PER_TENSOR; granularity <= PER_CHANNEL; granularity++) {
        QuantScheme scheme = plain_scheme(LEVELS_AFFINE, 4, 0);
        SharedScales found = first_scale(scheme, granularity, RANGE_PERCENTILE, COUNT);
        assert_true(found.offset == sorted[low]);
        assert_true(found.scale == (sorted[high] - sorted[low]) / 15);
        scheme.levels = LEVELS_SYMMETRIC;
        assert_true(first_scale(scheme, granularity, RANGE_PERCENTILE, COUNT).scale ==
                    sizes[high] / 7);
        scheme.percentile = 100;
        assert_true(first_scale(scheme, granularity, RANGE_PERCENTILE, COUNT).scale ==
                    sizes[COUNT - 1] / 7);
    }
}

/* Against the best of many clips, each tried by the min/max formula's own arithmetic. */
static void histogram_comes_near_the_best_clip(void **state)
{
    (void)state;
    fill_like_weights(weights, COUNT, 3);
    double least = INFINITY, peak = codec_peak(weights, COUNT);
    for (int clip = 20; clip <= 100; clip++) {
        double scale = peak * clip / 700, error = 0;
        for (size_t i = 0; i < COUNT; i++)
            error += pow(weights[i] - scale * fmin(fmax(round(weights[i] / scale), -8), 7), 2);
        least = fmin(least, error);
    }
    QuantScheme scheme = plain_scheme(LEVELS_SYMMETRIC, 4, 0);
    assert_true(error_of(scheme, RANGE_MINMAX, 1, COUNT) > 2 * least);
    for (scheme.granularity = PER_TENSOR; scheme.granularity <= PER_CHANNEL; scheme.granularity++) {
        scheme.levels = LEVELS_SYMMETRIC;
        assert_true(error_of(scheme, RANGE_HISTOGRAM, 1, COUNT) < 1.05 * least);
        scheme.levels = LEVELS_AFFINE;
        assert_true(error_of(scheme, RANGE_HISTOGRAM, 1, COUNT) < 1.05 * least);
    }
}

/* The least squared error would clip this outlier by more than a tenth. */
static void mse_spares_an_outlier(void **state)
{
    (void)state;
    fill_like_weights(weights, LONG_ROW, 6);
    weights[9] = 1;
    QuantScheme scheme = plain_scheme(LEVELS_SYMMETRIC, 6, 0);
    for (Granularity granularity = PER_TENSOR; granularity <= PER_CHANNEL; granularity++) {
        assert_true(31 * first_scale(scheme, granularity, RANGE_HISTOGRAM, LONG_ROW).scale < 0.9);
        assert_true(31 * first_scale(scheme, granularity, RANGE_MSE, LONG_ROW).scale > 0.97);
    }
}

static void entropy_drops_outliers_and_keeps_the_rest(void **state)
{
    (void)state;
    fill_like_weights(weights, LONG_ROW, 4);
    float peak = codec_peak(weights, LONG_ROW);
    weights[5] = 30 * peak;
    weights[6] = 30 * peak / 16; /* at the lowest cut that is tried */
    weights[7] = weights[6] * 0.999F;
    QuantScheme scheme = plain_scheme(LEVELS_SYMMETRIC, 8, 0);
    for (Granularity granularity = PER_TENSOR; granularity <= PER_CHANNEL; granularity++) {
        float cut = 127 * first_scale(scheme, granularity, RANGE_ENTROPY, LONG_ROW).scale;
        assert_true(cut > peak && cut < 3 * peak);
    }
    for (size_t i = 0; i < LONG_ROW; i++)
        weights[i] = (float)i / LONG_ROW;
    assert_true(127 * first_scale(scheme, PER_TENSOR, RANGE_ENTROPY, LONG_ROW).scale > 0.99);
}

static void assert_storable(const QuantScheme *scheme, float value)
{
    float stored, decoded;
    codec_encode(scheme->scale_type, &value, 1, 1, NULL, &stored);
    codec_decode(scheme->scale_type, &stored, 1, &decoded);
    if (!isfinite(value) || decoded != value)
        fail_msg("%s cannot store %a, for levels %d and grain %d", scheme->scale_type->name,
                 (double)value, scheme->levels, scheme->granularity);
}

static void assert_double_quantized(const QuantScheme *scheme, const QuantizedSpan *coded, size_t i)
{
    size_t run = i / NESTED_BLOCK;
    uint8_t code = coded->scale_codes[i];
    if (scheme->levels == LEVELS_NF4 || scheme->levels == LEVELS_FP4)
        assert_true(coded->scales[i] == bnb_nested_levels()[code] * coded->nested_scales[run] +
                                            coded->shared.scale_mean);
    else
        assert_true(coded->scales[i] == code * coded->nested_scales[run] / 255);
    if (scheme->levels == LEVELS_AFFINE)
        assert_true(coded->offsets[i] == coded->offset_codes[i] * coded->nested_min_scales[run] +
                                             coded->nested_mins[run]);
}

static void assert_sound(const QuantScheme *scheme)
{
    g_auto(Trial) trial = trial_run(scheme, weights, ROWS, COLUMNS);
    const QuantizedSpan *coded = &trial.coded;
    bool whole = scheme->granularity == PER_TENSOR;
    for (size_t i = 0; i < (whole ? 1 : scheme_scale_count(scheme, COLUMNS, COUNT)); i++) {
        float scale = whole ? coded->shared.scale : coded->scales[i];
        float offset = whole ? coded->shared.offset : coded->offsets[i];
        /* Only a group that lies on the symmetric grid's mirror image has a negative scale. */
        assert_true(scale > 0 || (scale < 0 && scheme->levels == LEVELS_SYMMETRIC &&
                                  scheme->range == RANGE_MSE && scheme->granularity == PER_GROUP));
        assert_storable(scheme, scale);
        assert_storable(scheme, offset);
        if (scheme->levels == LEVELS_ZERO_POINT)
            assert_true(offset == floorf(offset) && offset >= 0 &&
                        offset < (float)(1 << scheme->bits));
        if (scheme->double_quant)
            assert_double_quantized(scheme, coded, i);
    }
    assert_true(isfinite(trial.error));
    for (size_t i = 0; i < COUNT; i++) {
        if (coded->codes[i] >> scheme->bits ||
            (scheme->levels == LEVELS_LLM_INT8 && !coded->codes[i]))
            fail_msg("code %d is out of range", coded->codes[i]);
    }
    /* The middle of the second row lies in groups of zeros. */
    if (!whole || scheme->levels != LEVELS_AFFINE)
        assert_true(trial.decoded[COLUMNS + COLUMNS / 2] == 0);
}

static void hard_rows_get_sound_scales(void **state)
{
    (void)state;
    for (size_t layout = 0; layout < LAYOUT_COUNT; layout++) {
        QuantScheme scheme = laid_out(0, layout, RANGE_MSE);
        fill_hard_rows(weights, ROWS, COLUMNS, scheme_max_weight(&scheme));
        for (size_t kind = 0; kind < KIND_COUNT; kind++) {
            for (RangeMethod range = RANGE_MSE; range <= RANGE_ENTROPY; range++) {
                scheme = laid_out(kind, layout, range);
                assert_sound(&scheme);
            }
        }
    }
}

static void a_tensor_of_zeros_decodes_to_zeros(void **state)
{
    (void)state;
    memset(weights, 0, sizeof weights);
    for (size_t kind = 0; kind < KIND_COUNT; kind++) {
        for (size_t layout = 0; layout < LAYOUT_COUNT; layout++) {
            for (RangeMethod range = RANGE_MSE; range <= RANGE_ENTROPY; range++)
                assert_true(error_of(laid_out(kind, layout, range), range, 2, 70) == 0);
        }
    }
}

static void scales_below_the_normal_halves_clip_nothing(void **state)
{
    (void)state;
    QuantScheme scheme = plain_scheme(LEVELS_SYMMETRIC, 8, 0);
    scheme.scale_type = type_get(TYPE_F16);
    g_auto(Trial) trial = trial_run(&scheme, (float[]){40 * 0x1p-24F, 170 * 0x1p-24F}, 2, 1);
    assert_true(trial.error == 0);
}

static void spans_encode_alone_as_they_do_together(void **state)
{
    (void)state;
    fill_like_weights(weights, COUNT, 5);
    for (size_t kind = 0; kind < KIND_COUNT; kind++) {
        for (size_t layout = 0; layout < LAYOUT_COUNT; layout++) {
            QuantScheme scheme = laid_out(kind, layout, RANGE_MSE);
            g_auto(Trial) whole = trial_run(&scheme, weights, ROWS, COLUMNS);
            size_t quantum = scheme_span_unit(&scheme, COLUMNS);
            float decoded[COUNT];
            for (size_t first = 0; first < COUNT; first += quantum) {
                SpanBuffer store = {0};
                QuantizedSpan part =
                    span_in_buffer(&store, &scheme, COLUMNS, first, MIN(quantum, COUNT - first));
                part.shared = whole.coded.shared;
                scheme_encode(&scheme, weights + first, &part);
                scheme_decode(&scheme, &part, decoded + first);
                span_buffer_clear(&store);
            }
            assert_memory_equal(decoded, whole.decoded, sizeof decoded);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mse_beats_minmax),
        cmocka_unit_test(percentiles_are_sorted_values),
        cmocka_unit_test(histogram_comes_near_the_best_clip),
        cmocka_unit_test(mse_spares_an_outlier),
        cmocka_unit_test(entropy_drops_outliers_and_keeps_the_rest),
        cmocka_unit_test(hard_rows_get_sound_scales),
        cmocka_unit_test(a_tensor_of_zeros_decodes_to_zeros),
        cmocka_unit_test(scales_below_the_normal_halves_clip_nothing),
        cmocka_unit_test(spans_encode_alone_as_they_do_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
