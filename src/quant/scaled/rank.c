#include "quant/scaled/rank.h"

#include <glib.h>
#include <string.h>

#define SIGN_BIT UINT32_C(0x80000000)

RadixSelect radix_select_new(unsigned digit_bits, bool of_magnitudes)
{
    return (RadixSelect){.digit_bits = digit_bits,
                         .of_magnitudes = of_magnitudes,
                         .counts = g_new0(uint64_t, (size_t)1 << digit_bits)};
}

void radix_select_clear(RadixSelect *rank)
{
    g_clear_pointer(&rank->counts, g_free);
}

void radix_select_start(RadixSelect *rank, uint64_t place)
{
    rank->place = place;
    rank->settled = 0;
    rank->open_bits = 32;
}

void radix_select_add(RadixSelect *rank, const float *values, size_t count)
{
    uint32_t kept = rank->of_magnitudes ? ~SIGN_BIT : UINT32_MAX, settled = rank->settled, bits;
    unsigned shift = rank->open_bits - rank->digit_bits;
    uint32_t digits = UINT32_C(1) << rank->digit_bits;
    for (size_t i = 0; i < count; i++) {
        memcpy(&bits, values + i, sizeof bits);
        bits &= kept;
        uint32_t key = bits & SIGN_BIT ? ~bits : bits | SIGN_BIT; /* orders as the value does */
        uint32_t digit = (key ^ settled) >> shift;
        if (digit < digits)
            rank->counts[digit]++;
    }
}

bool radix_select_end_pass(RadixSelect *rank, float *value)
{
    uint32_t digits = UINT32_C(1) << rank->digit_bits, digit = 0;
    for (; digit + 1 < digits && rank->place >= rank->counts[digit]; digit++)
        rank->place -= rank->counts[digit];
    memset(rank->counts, 0, digits * sizeof *rank->counts);
    rank->open_bits -= rank->digit_bits;
    rank->settled |= digit << rank->open_bits;
    if (rank->open_bits > 0)
        return false;
    uint32_t bits = rank->settled & SIGN_BIT ? rank->settled & ~SIGN_BIT : ~rank->settled;
    memcpy(value, &bits, sizeof bits);
    return true;
}
