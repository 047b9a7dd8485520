/* Refits a large block's units to the multiples and levels that were chosen for it.
 *
 * Multiples are coarse, so a weight whose importance dwarfs the rest is missed by chance. The
 * units are fine enough to take that error away. */
#pragma once

#include "quant/ggml/rounding.h"

/* Sums over a block, weighted by cost. `s` and `o` are what a decoded weight gains per step unit
 * and per offset unit, and `e` is its error. */
typedef struct {
    Floats ss, so, oo, se, oe;
} UnitSums;

INLINE void add_unit_sums(Grid grid, SubBlock sub, Floats share, const Scales *scales, size_t k,
                          UnitSums *sums)
{
    Line line = stored_line(scales, k);
    Floats inverse = quotient(splat(1), line.step);
    Floats costs = {0}, levels = {0}, squares = {0}, errors = {0}, products = {0};
    IN_FOURS
    for (size_t i = 0; i < sub.length; i++) {
        Floats target = sub.weights[i] - line.offset;
        Floats level = nearest_level(grid, target * inverse), error = target - line.step * level;
        Floats costed = sub.costs[i] * level;
        costs += sub.costs[i];
        levels += costed;
        squares += costed * level;
        errors += sub.costs[i] * error;
        products += costed * error;
    }
    Floats s = scales->step_multiples[k];
    sums->ss += share * s * s * squares;
    sums->se += share * s * products;
    if (grid.kind == GRID_OFFSET) {
        Floats o = scales->offset_multiples[k];
        sums->so += share * s * o * levels;
        sums->oo += share * o * o * costs;
        sums->oe += share * o * errors;
    }
}

INLINE void fit_units(const Recipe *recipe, const Tile *tile, Scales *scales)
{
    UnitSums sums = {.ss = {0}};
    for (size_t k = 0; k < LARGE_BLOCK / recipe->sub_length; k++)
        add_unit_sums(recipe->grid, sub_block(recipe, tile, k), tile->shares[k], scales, k, &sums);

    /* One dominant weight makes the two equations nearly the same; the damping keeps them apart. */
    Floats coupling = quotient(sums.so, sums.oo);
    Floats wanted =
        quotient(sums.se - coupling * sums.oe, sums.ss * (1 + 0x1p-14F) - coupling * sums.so);
    Floats step_unit = nearest_half(scales->step_unit + wanted);
    Floats step_change = step_unit - scales->step_unit;
    Floats offset_unit =
        nearest_half(scales->offset_unit + quotient(sums.oe - step_change * sums.so, sums.oo));
    Floats offset_change = offset_unit - scales->offset_unit;

    /* Rounding to half floats can undo the gain. */
    Floats saving =
        step_change * (2 * sums.se - step_change * sums.ss) +
        offset_change * (2 * (sums.oe - step_change * sums.so) - offset_change * sums.oo);
    scales->step_unit = pick(saving > 0, step_unit, scales->step_unit);
    scales->offset_unit = pick(saving > 0, offset_unit, scales->offset_unit);
}
