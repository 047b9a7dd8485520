/* Division that rounds up, or that shares out. None takes a divisor of 0. */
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

/* What parts `first` to `end` get of a whole that is cut into `parts`. All of them add up to it. */
static inline uint64_t portion(uint64_t whole, uint64_t first, uint64_t end, uint64_t parts)
{
    return whole * end / parts - whole * first / parts;
}
