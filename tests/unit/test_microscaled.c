/* MXFP4 and NVFP4 as scaled types: their levels, hard weights, and the same bytes everywhere. */
#include "formats/parts.h"
#include "quant/simd/e2m1.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* No lane count divides the groups. */
enum { ROWS = 35, COLUMNS = 96, COUNT = ROWS * COLUMNS, KINDS_OF_ROW = 5 };

static const TypeId types[] = {TYPE_SCALED_MXFP4, TYPE_SCALED_NVFP4};
static const int exponents[] = {-140, -60, -18, -6, 0, 20, 47};
static float weights[COUNT];

static void fill(int exponent)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (size_t i = 0; i < COUNT; i++) {
        double uniform = g_rand_double_range(random, -1, 1);
        double kinds[KINDS_OF_ROW] = {0, round(24 * uniform) / 24, i % 41 ? 0 : uniform,
                                      ldexp(uniform, -(int)(i / 16 % 6)), pow(uniform, 3)};
        weights[i] = (float)ldexp(kinds[i / COLUMNS % KINDS_OF_ROW], exponent);
    }
}

/* What a file would hold, and what comes back from that. */
typedef struct {
    uint8_t codes[COUNT / 2], scales[COUNT / NVFP4_GROUP];
    float decoded[COUNT];
} Trip;

static Trip round_trip(Isa isa, TypeId type, RangeMethod range, NibbleOrder order)
{
    const MicroscaledKernels *kernels = FOR_ISA(microscaled_kernels, isa);
    QuantScheme scheme = e2m1_scheme(type_get(type), range);
    SpanBuffer store = {0};
    QuantizedSpan coded = span_in_buffer(&store, &scheme, COLUMNS, 0, COUNT);
    coded.shared.scale = microscaled_tensor_scale(codec_peak(weights, COUNT));
    Trip trip = {0};
    float unpacked[COUNT];
    kernels->encode(&scheme, weights, &coded);
    kernels->decode(&scheme, &coded, unpacked);
    kernels->pack_codes(&coded, order, trip.codes);
    kernels->pack_scales(&scheme, &coded, trip.scales);

    memset(store.memory, 0, store.size);
    kernels->unpack_codes(trip.codes, order, &coded);
    kernels->unpack_scales(&scheme, trip.scales, &coded);
    kernels->decode(&scheme, &coded, trip.decoded);
    assert_memory_equal(trip.decoded, unpacked, sizeof unpacked);
    span_buffer_clear(&store);
    return trip;
}

static double relative_error(const Trip *trip)
{
    double error = 0, energy = 0;
    for (size_t i = 0; i < COUNT; i++) {
        error += pow((double)weights[i] - trip->decoded[i], 2);
        energy += pow(weights[i], 2);
    }
    return error / energy;
}

static void values_round_to_the_nearest_level_and_ties_to_even(G_GNUC_UNUSED void **state)
{
    for (int sixteenths = -130; sixteenths <= 130; sixteenths++) {
        float value = (float)sixteenths / 16;
        Floats level = nearest_e2m1(splat(value));
        Ints rank = e2m1_rank(level), bits = e2m1_bits(rank);
        assert_true(e2m1_levels[rank[0]] == level[0] && e2m1_doubled[bits[0]] == 2 * level[0]);
        assert_int_equal(e2m1_from_bits(bits)[0], rank[0]);
        for (int other = 0; other < 15; other++) {
            float gain = fabsf(value - level[0]) - fabsf(value - e2m1_levels[other]);
            assert_true(other == rank[0] || gain < 0 || (gain == 0 && bits[0] % 2 == 0));
        }
    }
}

static void every_instruction_set_gives_the_same_bytes(G_GNUC_UNUSED void **state)
{
    for (size_t i = 0; i < G_N_ELEMENTS(exponents); i++) {
        fill(exponents[i]);
        NibbleOrder order = i % 2 ? HIGH_NIBBLE_FIRST : LOW_NIBBLE_FIRST;
        for (size_t k = 0; k < G_N_ELEMENTS(types); k++) {
            Trip expected = round_trip(ISA_BASELINE, types[k], RANGE_MSE, order);
            for (Isa isa = ISA_BASELINE + 1; isa < ISA_COUNT; isa++) {
                if (!isa_available(isa))
                    continue;
                Trip trip = round_trip(isa, types[k], RANGE_MSE, order);
                assert_memory_equal(&trip, &expected, sizeof trip);
            }
        }
    }
}

static void weights_of_any_size_come_back_or_vanish(G_GNUC_UNUSED void **state)
{
    for (size_t i = 0; i < G_N_ELEMENTS(exponents); i++) {
        fill(exponents[i]);
        for (size_t k = 0; k < G_N_ELEMENTS(types); k++) {
            Trip trip = round_trip(isa_best(), types[k], RANGE_MSE, LOW_NIBBLE_FIRST);
            assert_true(codec_peak(trip.decoded, COLUMNS) == 0);
            assert_true(codec_peak(trip.decoded, COUNT) <= 2 * codec_peak(weights, COUNT));
            assert_true(exponents[i] < -25 || relative_error(&trip) < 0.015);
        }
    }
}

static void searching_lowers_the_error(G_GNUC_UNUSED void **state)
{
    fill(0);
    for (size_t k = 0; k < G_N_ELEMENTS(types); k++) {
        Trip plain = round_trip(isa_best(), types[k], RANGE_MINMAX, LOW_NIBBLE_FIRST);
        Trip searched = round_trip(isa_best(), types[k], RANGE_MSE, LOW_NIBBLE_FIRST);
        assert_true(relative_error(&searched) < 0.9 * relative_error(&plain));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_round_to_the_nearest_level_and_ties_to_even),
        cmocka_unit_test(every_instruction_set_gives_the_same_bytes),
        cmocka_unit_test(weights_of_any_size_come_back_or_vanish),
        cmocka_unit_test(searching_lowers_the_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
