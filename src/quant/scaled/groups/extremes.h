/* Each group's least and greatest weight, which no order of comparison changes. */
#pragma once

#include "quant/ggml/tile.h"
#include "quant/scaled/groups/levels.h"

#include <sys/param.h>

/* Leaves LANES candidates for each extreme. */
INLINE void narrow_extremes(const float *weights, size_t length, Floats *least, Floats *greatest)
{
    Floats last = splat(weights[0]);
    if (length >= LANES)
        last = load_floats(weights + length - LANES);
    else
        for (size_t i = 1; i < length; i++)
            last[i] = weights[i];
    Floats low = last, high = last;
    size_t i = 0;
    for (; i + 2 * LANES <= length; i += 2 * LANES) {
        Floats one = load_floats(weights + i), other = load_floats(weights + i + LANES);
        low = lesser(low, lesser(one, other));
        high = greater(high, greater(one, other));
    }
    if (i + LANES < length) {
        low = lesser(low, load_floats(weights + i));
        high = greater(high, load_floats(weights + i));
    }
    *least = low;
    *greatest = high;
}

static void find_extremes(Groups groups, GroupBatch *batch, size_t first)
{
    Floats lows[LANES] = {0}, highs[LANES] = {0}, low[LANES], high[LANES];
    for (size_t done = 0; done < groups.count; done += LANES) {
        size_t some = MIN(LANES, groups.count - done);
        for (size_t k = 0; k < some; k++)
            narrow_extremes(groups.weights + (done + k) * groups.length, groups.length, &lows[k],
                            &highs[k]);
        tile_load((const float *)lows, LANES, low);
        tile_load((const float *)highs, LANES, high);
        Floats least = low[0], greatest = high[0];
        UNROLLED
        for (size_t k = 1; k < LANES; k++) {
            least = lesser(least, low[k]);
            greatest = greater(greatest, high[k]);
        }
        /* Adding zero drops the sign of a zero, which does depend on the order. */
        store_lanes(batch->least + first + done, some, least + 0.0F);
        store_lanes(batch->greatest + first + done, some, greatest + 0.0F);
    }
}
