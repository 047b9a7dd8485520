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

static Coding laid_out(size_t kind, size_t layout, RangeMethod range)
{
    static const struct {
        Grain grain;
        uint32_t group;
        TypeId scale_type;
        bool double_quant;
    } layouts[LAYOUT_COUNT] = {
        {GRAIN_TENSOR, 0, TYPE_BF16, false}, {GRAIN_CHANNEL, 0, TYPE_F16, false},
        {GRAIN_CHANNEL, 0, TYPE_F32, false}, {GRAIN_GROUP, 50, TYPE_BF16, false},
        {GRAIN_GROUP, 20, TYPE_F32, true},   {GRAIN_GROUP, 67, TYPE_F16, false},
        {GRAIN_TILE, 16, TYPE_F32, false},
    };
    Coding coding = coding_of_kind(kind, layouts[layout].group);
    if (layouts[layout].grain != GRAIN_TILE || coding.levels == LEVELS_FP8)
        coding.grain = layouts[layout].grain;
    coding.scale_type = type_get(layouts[layout].scale_type);
    coding.double_quant = layouts[layout].double_quant;
    coding.range = range;
    return coding;
}

static double error_of(Coding coding, RangeMethod range, size_t rows, size_t columns)
{
    coding.range = range;
    g_auto(Trial) trial = trial_run(&coding, weights, rows, columns);
    return trial.error;
}

static void mse_beats_minmax(void **state)
{
    (void)state;
    fill_like_weights(weights, COUNT, 1);
    for (size_t kind = 0; kind < KIND_COUNT; kind++) {
        for (size_t layout = 0; layout < LAYOUT_COUNT; layout++) {
            Coding coding = laid_out(kind, layout, RANGE_MSE);
            double ratio = error_of(coding, RANGE_MSE, ROWS, COLUMNS) /
                           error_of(coding, RANGE_MINMAX, ROWS, COLUMNS);
            if (!(ratio <= (coding.bits > 4 || coding.grain == GRAIN_TENSOR ? 1 : 0.95)))
                fail_msg("kind %zu, layout %zu: %g times minmax's error", kind, layout, ratio);
        }
    }
}

static int compare_floats(const void *one, const void *other)
{
    float a = *(const float *)one, b = *(const float *)other;
    return (a > b) - (a < b);
}

static Shared first_scale(Coding coding, Grain grain, RangeMethod range, size_t count)
{
    coding.grain = grain;
    coding.range = range;
    g_auto(Trial) trial = trial_run(&coding, weights, 1, count);
    return grain == GRAIN_TENSOR
               ? trial.coded.shared
               : (Shared){.scale = trial.coded.scales[0], .offset = trial.coded.offsets[0]};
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
    for (Grain grain = GRAIN_TENSOR; grain <= GRAIN_CHANNEL; grain++) {
        Coding coding = plain_coding(LEVELS_AFFINE, 4, 0);
        Shared found = first_scale(coding, grain, RANGE_PERCENTILE, COUNT);
        assert_true(found.offset == sorted[low]);
        assert_true(found.scale == (sorted[high] - sorted[low]) / 15);
        coding.levels = LEVELS_SYMMETRIC;
        assert_true(first_scale(coding, grain, RANGE_PERCENTILE, COUNT).scale == sizes[high] / 7);
        coding.percentile = 100;
        assert_true(first_scale(coding, grain, RANGE_PERCENTILE, COUNT).scale ==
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
    Coding coding = plain_coding(LEVELS_SYMMETRIC, 4, 0);
    assert_true(error_of(coding, RANGE_MINMAX, 1, COUNT) > 2 * least);
    for (coding.grain = GRAIN_TENSOR; coding.grain <= GRAIN_CHANNEL; coding.grain++) {
        coding.levels = LEVELS_SYMMETRIC;
        assert_true(error_of(coding, RANGE_HISTOGRAM, 1, COUNT) < 1.05 * least);
        coding.levels = LEVELS_AFFINE;
        assert_true(error_of(coding, RANGE_HISTOGRAM, 1, COUNT) < 1.05 * least);
    }
}

/* The least squared error would clip this outlier by more than a tenth. */
static void mse_spares_an_outlier(void **state)
{
    (void)state;
    fill_like_weights(weights, LONG_ROW, 6);
    weights[9] = 1;
    Coding coding = plain_coding(LEVELS_SYMMETRIC, 6, 0);
    for (Grain grain = GRAIN_TENSOR; grain <= GRAIN_CHANNEL; grain++) {
        assert_true(31 * first_scale(coding, grain, RANGE_HISTOGRAM, LONG_ROW).scale < 0.9);
        assert_true(31 * first_scale(coding, grain, RANGE_MSE, LONG_ROW).scale > 0.97);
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
    Coding coding = plain_coding(LEVELS_SYMMETRIC, 8, 0);
    for (Grain grain = GRAIN_TENSOR; grain <= GRAIN_CHANNEL; grain++) {
        float cut = 127 * first_scale(coding, grain, RANGE_ENTROPY, LONG_ROW).scale;
        assert_true(cut > peak && cut < 3 * peak);
    }
    for (size_t i = 0; i < LONG_ROW; i++)
        weights[i] = (float)i / LONG_ROW;
    assert_true(127 * first_scale(coding, GRAIN_TENSOR, RANGE_ENTROPY, LONG_ROW).scale > 0.99);
}

static void assert_storable(const Coding *coding, float value)
{
    float stored, decoded;
    codec_encode(coding->scale_type, &value, 1, 1, NULL, &stored);
    codec_decode(coding->scale_type, &stored, 1, &decoded);
    if (!isfinite(value) || decoded != value)
        fail_msg("%s cannot store %a, for levels %d and grain %d", coding->scale_type->name,
                 (double)value, coding->levels, coding->grain);
}

static void assert_double_quantized(const Coding *coding, const Coded *coded, size_t i)
{
    size_t run = i / CODING_RUN;
    uint8_t code = coded->scale_codes[i];
    if (coding->levels == LEVELS_NF4 || coding->levels == LEVELS_FP4)
        assert_true(coded->scales[i] == coding_scale_levels()[code] * coded->run_scales[run] +
                                            coded->shared.scale_mean);
    else
        assert_true(coded->scales[i] == code * coded->run_scales[run] / 255);
    if (coding->levels == LEVELS_AFFINE)
        assert_true(coded->offsets[i] == coded->offset_codes[i] * coded->run_offset_steps[run] +
                                             coded->run_offset_leasts[run]);
}

static void assert_sound(const Coding *coding)
{
    g_auto(Trial) trial = trial_run(coding, weights, ROWS, COLUMNS);
    const Coded *coded = &trial.coded;
    bool whole = coding->grain == GRAIN_TENSOR;
    for (size_t i = 0; i < (whole ? 1 : coding_scales(coding, COLUMNS, COUNT)); i++) {
        float scale = whole ? coded->shared.scale : coded->scales[i];
        float offset = whole ? coded->shared.offset : coded->offsets[i];
        /* Only a group that lies on the symmetric grid's mirror image has a negative scale. */
        assert_true(scale > 0 || (scale < 0 && coding->levels == LEVELS_SYMMETRIC &&
                                  coding->range == RANGE_MSE && coding->grain == GRAIN_GROUP));
        assert_storable(coding, scale);
        assert_storable(coding, offset);
        if (coding->levels == LEVELS_ZERO_POINT)
            assert_true(offset == floorf(offset) && offset >= 0 &&
                        offset < (float)(1 << coding->bits));
        if (coding->double_quant)
            assert_double_quantized(coding, coded, i);
    }
    assert_true(isfinite(trial.error));
    for (size_t i = 0; i < COUNT; i++) {
        if (coded->codes[i] >> coding->bits ||
            (coding->levels == LEVELS_LLM_INT8 && !coded->codes[i]))
            fail_msg("code %d is out of range", coded->codes[i]);
    }
    /* The middle of the second row lies in groups of zeros. */
    if (!whole || coding->levels != LEVELS_AFFINE)
        assert_true(trial.decoded[COLUMNS + COLUMNS / 2] == 0);
}

static void hard_rows_get_sound_scales(void **state)
{
    (void)state;
    for (size_t layout = 0; layout < LAYOUT_COUNT; layout++) {
        Coding coding = laid_out(0, layout, RANGE_MSE);
        fill_hard_rows(weights, ROWS, COLUMNS, coding_largest(&coding));
        for (size_t kind = 0; kind < KIND_COUNT; kind++) {
            for (RangeMethod range = RANGE_MSE; range <= RANGE_ENTROPY; range++) {
                coding = laid_out(kind, layout, range);
                assert_sound(&coding);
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
    Coding coding = plain_coding(LEVELS_SYMMETRIC, 8, 0);
    coding.scale_type = type_get(TYPE_F16);
    g_auto(Trial) trial = trial_run(&coding, (float[]){40 * 0x1p-24F, 170 * 0x1p-24F}, 2, 1);
    assert_true(trial.error == 0);
}

static void spans_encode_alone_as_they_do_together(void **state)
{
    (void)state;
    fill_like_weights(weights, COUNT, 5);
    for (size_t kind = 0; kind < KIND_COUNT; kind++) {
        for (size_t layout = 0; layout < LAYOUT_COUNT; layout++) {
            Coding coding = laid_out(kind, layout, RANGE_MSE);
            g_auto(Trial) whole = trial_run(&coding, weights, ROWS, COLUMNS);
            size_t quantum = coding_quantum(&coding, COLUMNS);
            float decoded[COUNT];
            for (size_t first = 0; first < COUNT; first += quantum) {
                CodedStore store = {0};
                Coded part = coded_in(&store, &coding, COLUMNS, first, MIN(quantum, COUNT - first));
                part.shared = whole.coded.shared;
                coding_encode(&coding, weights + first, &part);
                coding_decode(&coding, &part, decoded + first);
                coded_store_clear(&store);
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
