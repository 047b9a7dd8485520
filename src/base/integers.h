/* Division that rounds up. Neither takes a divisor of 0. */
#pragma once

#include <stdint.h>

static inline uint64_t divide_up(uint64_t count, uint64_t divisor)
{
    return (count + divisor - 1) / divisor;
}

static inline uint64_t round_up(uint64_t count, uint64_t multiple)
{
    return divide_up(count, multiple) * multiple;
}
