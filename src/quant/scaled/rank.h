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
} Rank;

Rank rank_new(unsigned digit_bits, bool of_magnitudes);
void rank_clear(Rank *rank);

/* `place` counts from 0, and is less than the number of values. */
void rank_start(Rank *rank, uint64_t place);
void rank_add(Rank *rank, const float *values, size_t count);
/* True once the value is known. */
bool rank_end_pass(Rank *rank, float *value);
