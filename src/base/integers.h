/* Integer arithmetic and binary search. No function takes a divisor of 0. */
#pragma once

#include <stddef.h>
#include <stdint.h>

static inline uint64_t divide_up(uint64_t count, uint64_t divisor)
{
    return (count + divisor - 1) / divisor;
}

static inline uint64_t round_up(uint64_t count, uint64_t multiple)
{
    return divide_up(count, multiple) * multiple;
}

/* What parts `first` to `end` get of a whole that is cut into `parts`. All of them add up to it. */
static inline uint64_t portion(uint64_t whole, uint64_t first, uint64_t end, uint64_t parts)
{
    return whole * end / parts - whole * first / parts;
}

/* How many values of a sorted array are less than `value`. */
static inline size_t search_count_below(const uint64_t *values, size_t count, uint64_t value)
{
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (values[middle] < value)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
