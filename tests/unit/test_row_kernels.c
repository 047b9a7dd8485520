#include "nn/kernels/row_kernels.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

/* Whole vectors of every width, and a part of one. */
enum { COUNT = 38 };

typedef struct {
    float values[COUNT + 1];
} Row;

/* From -spread to spread, out of order, with a guard after. */
static Row row_of(float spread)
{
    Row row = {.values[COUNT] = 12345};
    for (int i = 0; i < COUNT; i++)
        row.values[i] = spread * (float)(2 * (i * 7 % COUNT) - COUNT) / COUNT;
    return row;
}

static void assert_near(const Row *row, int index, double expected)
{
    if (!(fabs(row->values[index] - expected) <= 5e-6 * fabs(expected) + 1e-7) ||
        row->values[COUNT] != 12345)
        fail_msg("%s: value %d is %.9g, not %.9g", isa_name(codec_isa()), index, row->values[index],
                 expected);
}

static void check_activations(float spread)
{
    Row in = row_of(spread), up = row_of(2), silu = in, gelu = in, capped = in;
    row_kernels()->activate(silu.values, up.values, COUNT, false);
    row_kernels()->activate(gelu.values, NULL, COUNT, true);
    row_kernels()->cap(capped.values, COUNT, 30);
    for (int i = 0; i < COUNT; i++) {
        double x = in.values[i];
        assert_near(&silu, i, x / (1 + exp(-x)) * up.values[i]);
        assert_near(&gelu, i, x / 2 * (1 + tanh(sqrt(2 / G_PI) * (x + 0.044715 * x * x * x))));
        assert_near(&capped, i, 30 * tanh(x / 30));
    }
}

static void check_softmax(float spread, float limit)
{
    Row in = row_of(spread), shares = in;
    row_kernels()->softmax(shares.values, COUNT, 0.25F, limit);
    double scores[COUNT], peak = -INFINITY, total = 0;
    for (int i = 0; i < COUNT; i++) {
        scores[i] = limit > 0 ? limit * tanh(in.values[i] / 4.0 / limit) : in.values[i] / 4.0;
        peak = fmax(peak, scores[i]);
    }
    for (int i = 0; i < COUNT; i++)
        total += exp(scores[i] - peak);
    for (int i = 0; i < COUNT; i++)
        assert_near(&shares, i, exp(scores[i] - peak) / total);
}

static void check_norm(bool centred)
{
    Row in = row_of(3), gains = row_of(2), out = in;
    row_kernels()->normalize(out.values, gains.values, COUNT, centred, 0.5F, out.values);
    double mean = 0, squares = 0;
    for (int i = 0; centred && i < COUNT; i++)
        mean += in.values[i] / (double)COUNT;
    for (int i = 0; i < COUNT; i++)
        squares += (in.values[i] - mean) * (in.values[i] - mean) / COUNT;
    for (int i = 0; i < COUNT; i++)
        assert_near(&out, i, (in.values[i] - mean) / sqrt(squares + 0.5) * gains.values[i]);
}

static void check_bf16(void)
{
    float values[COUNT] = {1 + 0x1p-8F, 1 + 0x3p-8F, -1 - 0x1.1p-8F, [COUNT - 1] = 2 - 0x1p-9F};
    uint16_t rounded[COUNT + 1] = {[COUNT] = 7};
    const uint16_t expected[COUNT + 1] = {0x3F80, 0x3F82, 0xBF81, [COUNT - 1] = 0x4000, 7};
    row_kernels()->to_bf16(values, COUNT, rounded);
    assert_memory_equal(rounded, expected, sizeof expected);
}

static void test_every_instruction_set_agrees_with_the_formulas(void **state G_GNUC_UNUSED)
{
    static const float spreads[] = {1e-3F, 1, 8, 200, 1e6F};
    for (Isa isa = 0; isa < ISA_COUNT; isa++) {
        if (!isa_available(isa))
            continue;
        codec_use_isa(isa);
        for (size_t i = 0; i < G_N_ELEMENTS(spreads); i++) {
            check_activations(spreads[i]);
            check_softmax(spreads[i], 0);
            check_softmax(spreads[i], 2);
        }
        check_norm(false);
        check_norm(true);
        check_bf16();
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_instruction_set_agrees_with_the_formulas)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
