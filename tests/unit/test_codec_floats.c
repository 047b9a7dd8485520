/* The float types and the peak, on every instruction set that this machine has. */
#include "quant/codec.h"

#include <float.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { PATTERNS = 1 << 16, SIGN = 0x8000 };

typedef struct {
    TypeId type;
    int fraction_bits, bias;
    unsigned infinity;
} Format;

static const Format formats[] = {{TYPE_F16, 10, 15, 0x7C00}, {TYPE_BF16, 7, 127, 0x7F80}};

/* The value of a finite, positive pattern. */
static float value_of(const Format *format, unsigned bits)
{
    int exponent = (int)bits >> format->fraction_bits, one = 1 << format->fraction_bits;
    int significand = (int)bits % one + (exponent > 0 ? one : 0);
    return ldexpf((float)significand, MAX(exponent, 1) - format->bias - format->fraction_bits);
}

static unsigned encoded(const Format *format, float value)
{
    uint16_t bits;
    codec_encode(type_get(format->type), &value, 1, 1, NULL, &bits);
    return bits;
}

static void every_pattern_decodes_to_its_value(void **state)
{
    (void)state;
    g_autofree uint16_t *patterns = g_new(uint16_t, PATTERNS);
    g_autofree float *values = g_new(float, PATTERNS);
    for (unsigned bits = 0; bits < PATTERNS; bits++)
        patterns[bits] = (uint16_t)bits;
    for (const Format *format = formats; format < formats + G_N_ELEMENTS(formats); format++) {
        codec_decode(type_get(format->type), patterns, PATTERNS, values);
        for (unsigned bits = 0; bits < PATTERNS; bits++) {
            unsigned size = bits % SIGN;
            assert_int_equal(signbit(values[bits]) != 0, bits >= SIGN);
            if (size < format->infinity)
                assert_true(fabsf(values[bits]) == value_of(format, size));
            else
                assert_true(size == format->infinity ? isinf(values[bits]) : isnan(values[bits]));
        }
    }
}

static void encoding_rounds_to_nearest_and_ties_to_even(void **state)
{
    (void)state;
    for (const Format *format = formats; format < formats + G_N_ELEMENTS(formats); format++) {
        for (unsigned bits = 0; bits + 1 < format->infinity; bits++) {
            float low = value_of(format, bits), high = value_of(format, bits + 1);
            float tie = low + (high - low) / 2;
            assert_int_equal(encoded(format, low), bits);
            assert_int_equal(encoded(format, -low), bits + SIGN);
            assert_int_equal(encoded(format, nextafterf(tie, 0)), bits);
            assert_int_equal(encoded(format, tie), bits + bits % 2);
            assert_int_equal(encoded(format, nextafterf(tie, INFINITY)), bits + 1);
        }
        assert_int_equal(encoded(format, type_get(format->type)->largest), format->infinity - 1);
    }
}

static void doubles_decode_from_any_address(void **state)
{
    (void)state;
    const double doubles[] = {0.1, -3, 1e300};
    uint8_t bytes[sizeof doubles + 1];
    memcpy(bytes + 1, doubles, sizeof doubles);
    float values[3];
    codec_decode(type_get(TYPE_F64), bytes + 1, 3, values);
    assert_true(values[0] == 0.1F && values[1] == -3 && isinf(values[2]));
}

static void the_peak_is_found_at_every_position(void **state)
{
    (void)state;
    enum { COUNT = 151 };
    float values[COUNT];
    for (size_t at = 0; at < COUNT; at++) {
        for (size_t i = 0; i < COUNT; i++)
            values[i] = i % 2 ? 1 : -2;
        values[at] = -FLT_MAX;
        assert_true(codec_peak(values, COUNT) == FLT_MAX);
        assert_true(codec_peak(values, at) == (at > 0 ? 2 : 0));
        values[at] = -INFINITY;
        assert_true(isinf(codec_peak(values, COUNT)));
        values[at] = NAN;
        assert_true(isnan(codec_peak(values, COUNT)));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_pattern_decodes_to_its_value),
        cmocka_unit_test(encoding_rounds_to_nearest_and_ties_to_even),
        cmocka_unit_test(doubles_decode_from_any_address),
        cmocka_unit_test(the_peak_is_found_at_every_position),
    };
    int failures = 0;
    for (Isa isa = 0; isa < ISA_COUNT; isa++) {
        if (!isa_available(isa))
            continue;
        codec_use_isa(isa);
        failures += cmocka_run_group_tests_name(isa_name(isa), tests, NULL, NULL);
    }
    return failures > 0;
}
