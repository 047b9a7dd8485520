/* Min/max codes against each library's formula, written out plainly. */
#include "grouped_trial.h"
#include "quant/codec.h"
#include "quant/scaled/bit_stream.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { ROWS = 19, COLUMNS = 211, COUNT = ROWS * COLUMNS };

static float weights[COUNT];
static const uint32_t groups[] = {1, 3, 8, 20, 64, 211, 300, 8192};

static float within(float value, float low, float high)
{
    return fminf(fmaxf(value, low), high);
}

static float e4m3_value(unsigned code)
{
    unsigned exponent = code >> 3 & 15, fraction = code & 7;
    float size =
        exponent ? ldexpf((float)(8 + fraction), (int)exponent - 10) : (float)fraction / 512;
    return (code & 0x7F) == 0x7F ? NAN : code & 0x80 ? -size : size;
}

/* Ties go to the even code. */
static float nearest_e4m3(float position)
{
    unsigned code = 0;
    while (code < 0x7E) {
        float midpoint = (e4m3_value(code) + e4m3_value(code + 1)) / 2;
        if (fabsf(position) < midpoint || (fabsf(position) == midpoint && code % 2 == 0))
            break;
        code++;
    }
    return copysignf(e4m3_value(code), position);
}

static float nearest_in_table(const float *table, float position)
{
    float best = table[0];
    for (size_t code = 1; code < 16; code++) {
        float midpoint = (best + table[code]) / 2;
        if (table[code] > best ? position > midpoint : position <= midpoint)
            best = table[code];
    }
    return best;
}

static float expected_weight(const QuantScheme *scheme, float weight, float least, float greatest)
{
    float peak = fmaxf(-least, greatest), top = (float)((1 << scheme->bits) - 1), scale, zero;
    switch (scheme->levels) {
    case LEVELS_SYMMETRIC:
        scale = fmaxf(peak, 1e-8F) / ((top - 1) / 2);
        return roundf(weight / scale) * scale;
    case LEVELS_ZERO_POINT:
        scale = fmaxf(fmaxf(greatest, 0) - fminf(least, 0), 1e-8F) / top;
        zero = within(roundf(-least / scale), 0, top);
        return (within(roundf(weight / scale + zero), 0, top) - zero) * scale;
    case LEVELS_AFFINE:
        scale = greatest > least ? (greatest - least) / top : 1;
        return within(roundf((weight - least) / scale), 0, top) * scale + least;
    case LEVELS_LLM_INT8:
        return rintf(weight * (1 / peak * 127)) * peak / 127;
    case LEVELS_FP8:
        return nearest_e4m3(weight / (peak / 448)) * (peak / 448);
    default:
        return nearest_in_table(bnb_levels(scheme->levels), weight * (1 / peak)) * peak;
    }
}

static size_t group_of(const QuantScheme *scheme, size_t i)
{
    switch (scheme->granularity) {
    case PER_TENSOR:
        return 0;
    case PER_CHANNEL:
        return i / COLUMNS;
    case PER_GROUP:
        return i / scheme->group;
    default:
        return i / COLUMNS / scheme->group * COLUMNS + i % COLUMNS / scheme->group;
    }
}

static void assert_follows_formula(const QuantScheme *scheme)
{
    static float least[COUNT], greatest[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        least[i] = -(greatest[i] = -INFINITY);
    for (size_t i = 0; i < COUNT; i++) {
        size_t group = group_of(scheme, i);
        least[group] = fminf(least[group], weights[i]);
        greatest[group] = fmaxf(greatest[group], weights[i]);
    }
    g_auto(Trial) trial = trial_run(scheme, weights, ROWS, COLUMNS);
    for (size_t i = 0; i < COUNT; i++) {
        size_t group = group_of(scheme, i);
        float expected = expected_weight(scheme, weights[i], least[group], greatest[group]);
        if (trial.decoded[i] != expected)
            fail_msg("levels %d, %u bits, grain %d of %u: weight %zu is %a, not %a", scheme->levels,
                     scheme->bits, scheme->granularity, scheme->group, i, trial.decoded[i],
                     expected);
    }
}

static void minmax_follows_the_formulas_at_every_grain(void **state)
{
    (void)state;
    fill_like_weights(weights, COUNT, 1);
    for (size_t i = 0; i < COUNT / 3; i++) /* for ties */
        weights[i] = roundf(weights[i] * 128) / 128 + 0x1p-8F;
    for (size_t kind = 0; kind < KIND_COUNT; kind++) {
        QuantScheme scheme = scheme_of_kind(kind, 0);
        assert_follows_formula(&scheme);
        scheme.granularity = PER_TENSOR;
        scheme.range = RANGE_MOVING_AVERAGE;
        assert_follows_formula(&scheme);
        for (size_t i = 0; i < G_N_ELEMENTS(groups); i++) {
            scheme = scheme_of_kind(kind, groups[i]);
            assert_follows_formula(&scheme);
            scheme.granularity = PER_TILE;
            if (scheme.levels == LEVELS_FP8)
                assert_follows_formula(&scheme);
        }
    }
}

static void affine_gives_the_reference_vectors(void **state)
{
    (void)state;
    QuantScheme scheme = plain_scheme(LEVELS_AFFINE, 8, 128);
    for (size_t i = 0; i < 256; i++)
        weights[i] = (float)i / 255;
    g_auto(Trial) ramp = trial_run(&scheme, weights, 1, 256);
    assert_memory_equal(ramp.coded.codes, ((uint8_t[]){0, 2, 4, 6}), 4);
    assert_int_equal(ramp.coded.codes[255], 255);
    assert_float_equal(ramp.coded.scales[1], 0.001953095, 1e-9);
    assert_true(ramp.coded.offsets[0] == 0 && ramp.coded.offsets[1] == 0.5019608F);

    scheme = plain_scheme(LEVELS_AFFINE, 4, 64);
    for (size_t i = 0; i < 128; i++)
        weights[i] = i < 64 ? 0.1F * (float)i : 0.5F;
    g_auto(Trial) tenths = trial_run(&scheme, weights, 2, 64);
    assert_memory_equal(tenths.coded.codes, ((uint8_t[]){0, 0, 0, 1, 1, 1, 1, 2}), 8);
    assert_int_equal(tenths.coded.codes[63], 15);
    assert_float_equal(tenths.coded.scales[0], 0.42, 1e-6);
    assert_true(tenths.coded.scales[1] == 1 && tenths.coded.offsets[1] == 0.5F);
    assert_memory_equal(tenths.coded.codes + 64, (uint8_t[64]){0}, 64);

    scheme.group = 4;
    g_auto(Trial) ties = trial_run(&scheme, (float[]){-1, 1.5F, 6.5F, 14, 3}, 1, 5);
    assert_memory_equal(ties.coded.codes, ((uint8_t[]){0, 3, 8, 15, 0}), 5);
    assert_memory_equal(ties.coded.scales, ((float[]){1, 1}), 2 * sizeof(float));
    assert_memory_equal(ties.coded.offsets, ((float[]){-1, 3}), 2 * sizeof(float));
}

static void narrow_floats_decode(void **state)
{
    (void)state;
    uint8_t codes[256], halves[256][2] = {0};
    float e4m3[256], e5m2[256], expected[256];
    for (unsigned code = 0; code < 256; code++)
        codes[code] = halves[code][1] = (uint8_t)code;
    codec_decode(type_get(TYPE_F8_E4M3), codes, 253, e4m3);
    codec_decode(type_get(TYPE_F8_E4M3), codes + 253, 3, e4m3 + 253);
    codec_decode(type_get(TYPE_F8_E5M2), codes, 256, e5m2);
    codec_decode(type_get(TYPE_F16), halves, 256, expected);
    assert_memory_equal(e5m2, expected, sizeof expected);
    for (unsigned code = 0; code < 256; code++)
        assert_true(isnan(e4m3_value(code)) ? isnan(e4m3[code]) : e4m3[code] == e4m3_value(code));
}

static void scale_levels_ascend_through_zero(void **state)
{
    (void)state;
    const float *levels = bnb_nested_levels();
    for (size_t code = 1; code < 256; code++)
        assert_true(levels[code] > levels[code - 1]);
    assert_true(levels[127] == 0 && levels[255] == 1);
    assert_float_equal(levels[0], -0.99296875, 1e-7);
    assert_float_equal(levels[128] * 1e6F, 0.55, 1e-6);
}

static void bit_streams_start_at_the_lowest_bit(void **state)
{
    (void)state;
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (unsigned bits = 1; bits <= 8; bits++) {
        for (size_t count = 1; count < 150; count++) {
            size_t size = bit_stream_bytes(count, bits);
            g_autofree uint8_t *codes = g_malloc(count), *unpacked = g_malloc(count);
            g_autofree uint8_t *expected = g_malloc0(size), *packed = g_malloc(size);
            for (size_t i = 0; i < count; i++)
                codes[i] = (uint8_t)g_rand_int_range(random, 0, 1 << bits);
            for (size_t bit = 0; bit < count * bits; bit++)
                expected[bit / 8] |= (uint8_t)((codes[bit / bits] >> bit % bits & 1) << bit % 8);
            bit_stream_pack(codes, count, bits, packed);
            assert_memory_equal(packed, expected, size);
            bit_stream_unpack(packed, count, bits, unpacked);
            assert_memory_equal(unpacked, codes, count);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(minmax_follows_the_formulas_at_every_grain),
        cmocka_unit_test(affine_gives_the_reference_vectors),
        cmocka_unit_test(narrow_floats_decode),
        cmocka_unit_test(scale_levels_ascend_through_zero),
        cmocka_unit_test(bit_streams_start_at_the_lowest_bit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
