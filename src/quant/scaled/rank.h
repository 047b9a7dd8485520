/* Finds the value at a place in sorted order, exactly and in fixed memory. Each pass over the
 * values settles one digit of its bits. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    unsigned digit_bits; /* 4, 8 or 16 */
    bool of_magnitudes;
    uint64_t *counts;

    uint64_t place; /* among the values that begin with the settled digits */
    uint32_t settled;
    unsigned open_bits;
} RadixSelect;

RadixSelect radix_select_new(unsigned digit_bits, bool of_magnitudes);
void radix_select_clear(RadixSelect *rank);

/* `place` counts from 0, and is less than the number of values. */
void radix_select_start(RadixSelect *rank, uint64_t place);
void radix_select_add(RadixSelect *rank, const float *values, size_t count);
/* True once the value is known. */
bool radix_select_end_pass(RadixSelect *rank, float *value);
