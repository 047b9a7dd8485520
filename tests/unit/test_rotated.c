/* The rotated schemes: their matrix, their error, and the same bytes on every instruction set. */
#include "formats/comfyui.h"
#include "quant/codec.h"
#include "quant/scaled/rotated/rotated_kernels.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

extern const RotatedKernels rotated_kernels_wide;

/* An odd number of rotations, so that 16 lanes of 32 weights overrun the row. */
enum { ROWS = 42, COLUMNS = 5 * HADAMARD_SIZE, COUNT = ROWS * COLUMNS, KINDS_OF_ROW = 7 };

static const TypeId types[] = {TYPE_INT8_CONVROT, TYPE_W4A4, TYPE_W4A8, TYPE_W6A8};
static float weights[COUNT], decoded[COUNT];

static double gaussian(GRand *random)
{
    return sqrt(-2 * log(1 - g_rand_double(random))) * cos(2 * G_PI * g_rand_double(random));
}

static double hard_weight(GRand *random, size_t row, size_t column)
{
    switch (row % KINDS_OF_ROW) {
    case 0:
        return 0;
    case 1:
        return 1;
    case 2:
        return column == row;
    case 3: /* ties, and zeros of both signs */
        return round(gaussian(random));
    case 4:
        return ldexp(gaussian(random), -3 * (int)(column / HADAMARD_SIZE));
    case 5:
        return column < HADAMARD_SIZE ? gaussian(random) : 0;
    default:
        return gaussian(random);
    }
}

static const int exponents[ROWS / KINDS_OF_ROW] = {0, 45, -20, -80, -120, -147};

static void fill(bool hard)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (size_t i = 0; i < COUNT; i++)
        weights[i] = (float)(hard ? ldexp(hard_weight(random, i / COLUMNS, i % COLUMNS),
                                          exponents[i / COLUMNS / KINDS_OF_ROW])
                                  : gaussian(random));
}

static QuantScheme scheme_of(TypeId type, RangeMethod range)
{
    QuantScheme scheme = comfyui_scheme(type_get(type));
    scheme.range = range;
    return scheme;
}

static QuantizedSpan round_trip(const RotatedKernels *kernels, const QuantScheme *scheme,
                                SpanBuffer *store)
{
    QuantizedSpan coded = span_in_buffer(store, scheme, COLUMNS, 0, COUNT);
    memset(store->memory, 0, store->size);
    g_autofree float *scratch = g_new(float, rotated_scratch_length(COLUMNS));
    kernels->encode(scheme, weights, &coded, scratch);
    kernels->decode(scheme, &coded, decoded);
    return coded;
}

static double relative_error(size_t first, size_t count)
{
    double error = 0, energy = 0;
    for (size_t i = first; i < first + count; i++) {
        error += pow((double)weights[i] - decoded[i], 2);
        energy += pow(weights[i], 2);
    }
    return error / energy;
}

static void assert_same_as_baseline(const RotatedKernels *kernels, const QuantScheme *scheme)
{
    SpanBuffer expected = {0}, found = {0};
    round_trip(&rotated_kernels_baseline, scheme, &expected);
    g_autofree float *values = g_memdup2(decoded, sizeof decoded);
    round_trip(kernels, scheme, &found);
    assert_true(memcmp(expected.memory, found.memory, expected.size) == 0);
    assert_true(memcmp((void *)values, (void *)decoded, sizeof decoded) == 0);
    span_buffer_clear(&expected);
    span_buffer_clear(&found);
}

static void every_instruction_set_gives_the_same_bytes(G_GNUC_UNUSED void **state)
{
    fill(true);
    for (size_t i = 0; i < 2 * G_N_ELEMENTS(types); i++) {
        QuantScheme scheme = scheme_of(types[i / 2], i % 2 ? RANGE_MINMAX : RANGE_MSE);
        assert_same_as_baseline(&rotated_kernels_wide, &scheme);
        for (Isa isa = ISA_BASELINE + 1; isa < ISA_COUNT; isa++)
            if (isa_available(isa))
                assert_same_as_baseline(FOR_ISA(rotated_kernels, isa), &scheme);
    }
}

static void one_code_decodes_to_a_row_of_the_matrix(G_GNUC_UNUSED void **state)
{
    static const size_t runs[] = {4, 64, HADAMARD_SIZE, 1024};
    for (size_t r = 0; r < G_N_ELEMENTS(runs); r++) {
        size_t run = runs[r];
        QuantScheme scheme = scheme_of(TYPE_INT8_CONVROT, RANGE_MSE);
        scheme.other_rotation = run == HADAMARD_SIZE ? 0 : (uint32_t)run;
        uint8_t codes[1024];
        float scale = sqrtf((float)run);
        QuantizedSpan coded = {.count = run, .columns = run, .codes = codes, .scales = &scale};
        for (size_t i = 0; i < run; i += 1 + run / 512 * 8) {
            memset(codes, 128, run);
            codes[i]++;
            scheme_decode(&scheme, &coded, decoded);
            for (size_t j = 0; j < run; j++)
                assert_true(decoded[j] ==
                            (__builtin_parityl((i ^ j) & (i ^ j) >> 1 & 0x555) ? -1 : 1));
        }
    }
}

static void searching_lowers_the_error(G_GNUC_UNUSED void **state)
{
    /* For Gaussian weights; 0.0129 is the least that 15 even levels can have on average. */
    static const double limits[] = {6.6e-5, 0.0131, 0.00515, 0.00053};
    fill(false);
    SpanBuffer store = {0};
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++) {
        QuantScheme plain = scheme_of(types[i], RANGE_MINMAX),
                    searched = scheme_of(types[i], RANGE_MSE);
        round_trip(&rotated_kernels_baseline, &plain, &store);
        double unsearched = relative_error(0, COUNT);
        round_trip(&rotated_kernels_baseline, &searched, &store);
        assert_true(relative_error(0, COUNT) < MIN(limits[i], 0.99 * unsearched));
        assert_true(unsearched < 1.7 * limits[i]);
    }
    span_buffer_clear(&store);
}

static void assert_storable(const QuantScheme *scheme, const QuantizedSpan *coded)
{
    for (size_t i = 0; i < COUNT; i++)
        assert_in_range(coded->codes[i], scheme->type != type_get(TYPE_W4A8),
                        (1U << scheme->bits) - 1);
    bool grid = scheme->levels == LEVELS_TWO_LEVEL;
    for (size_t row = 0; row < ROWS; row++)
        assert_true(isnormal((grid ? coded->row_scales : coded->scales)[row]));
    for (size_t i = 0; grid && i < COUNT / scheme->group; i++) {
        int exponent;
        float sixteenths = 16 * frexpf(coded->scales[i], &exponent);
        assert_true(sixteenths >= 8 && sixteenths == floorf(sixteenths) && exponent <= 8);
    }
}

static void hard_rows_keep_their_values(G_GNUC_UNUSED void **state)
{
    fill(true);
    SpanBuffer store = {0};
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++) {
        QuantScheme scheme = scheme_of(types[i], RANGE_MSE);
        QuantizedSpan coded = round_trip(&rotated_kernels_baseline, &scheme, &store);
        assert_storable(&scheme, &coded);
        for (size_t row = 0; row < ROWS; row++) {
            if (row % KINDS_OF_ROW == 0 || exponents[row / KINDS_OF_ROW] < -100)
                for (size_t column = 0; column < COLUMNS; column++)
                    assert_true(decoded[row * COLUMNS + column] == 0);
            else
                assert_true(relative_error(row * COLUMNS, COLUMNS) <
                            (scheme.bits == 4 ? 0.04 : 0.002));
        }
    }
    span_buffer_clear(&store);
}

/* Rows of an odd length, which drift across the hard rows. */
static void refitting_is_the_same_everywhere_and_never_worse(G_GNUC_UNUSED void **state)
{
    enum { LENGTH = COLUMNS - 3, TOTAL = ROWS * LENGTH };
    static uint8_t codes[2][TOTAL];
    float scales[2][ROWS];
    QuantizedSpan first = {
        .count = TOTAL, .columns = LENGTH, .codes = codes[0], .scales = scales[0]};
    QuantizedSpan other = {
        .count = TOTAL, .columns = LENGTH, .codes = codes[1], .scales = scales[1]};
    fill(true);
    rotated_kernels_wide.refit(weights, &first);
    for (Isa isa = ISA_BASELINE; isa < ISA_COUNT; isa++) {
        if (!isa_available(isa))
            continue;
        FOR_ISA(rotated_kernels, isa)->refit(weights, &other);
        assert_true(memcmp(codes[0], codes[1], TOTAL) == 0);
        assert_memory_equal(scales[0], scales[1], sizeof scales[0]);
    }
    for (size_t row = 0; row < ROWS; row++) {
        double peak = codec_peak(weights + row * LENGTH, LENGTH), ours = 0, plain = 0;
        for (size_t i = row * LENGTH; i < (row + 1) * LENGTH; i++) {
            ours += pow(weights[i] - (codes[0][i] - 128.0) * scales[0][row], 2);
            plain += peak > 0 ? pow(remainder(weights[i], peak / 127), 2) : 0;
        }
        assert_true(isnormal(scales[0][row]));
        assert_true(ours <= plain + 1e-10 * peak * peak || peak < 0x1p-90);
    }
}

static void a_damaged_scale_is_not_hidden(G_GNUC_UNUSED void **state)
{
    fill(false);
    SpanBuffer store = {0};
    QuantScheme scheme = scheme_of(TYPE_W4A8, RANGE_MSE);
    QuantizedSpan coded = round_trip(&rotated_kernels_baseline, &scheme, &store);
    coded.scales[0] = NAN;
    scheme_decode(&scheme, &coded, decoded);
    assert_true(isnan(decoded[0]) && isfinite(decoded[HADAMARD_SIZE]));
    span_buffer_clear(&store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_instruction_set_gives_the_same_bytes),
        cmocka_unit_test(one_code_decodes_to_a_row_of_the_matrix),
        cmocka_unit_test(searching_lowers_the_error),
        cmocka_unit_test(hard_rows_keep_their_values),
        cmocka_unit_test(refitting_is_the_same_everywhere_and_never_worse),
        cmocka_unit_test(a_damaged_scale_is_not_hidden),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
