/* Binary search. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* How many of some values, which never fall, are less than `value`. */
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
