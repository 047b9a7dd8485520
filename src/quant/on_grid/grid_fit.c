#include "quant/on_grid/grid_fit.h"

#include <float.h>
#include <glib.h>
#include <math.h>
#include <string.h>

/* The most that rounding to each float type changes a weight, as a share of it. F32's leaves room
 * for the arithmetic of a decoder. */
#define BF16_EPSILON 0x1p-8F
#define F16_EPSILON 0x1p-11F
#define F32_EPSILON 0x1p-21F

/* The root mean square distance from a grid, in steps, at which weights still count as lying on it.
 * That of ordinary weights is 0.29. */
#define MAX_DISTANCE 0.15

enum { PROBED_WEIGHTS = 32, FINE_GRID = 64 };

typedef struct {
    const float *weights;
    size_t count;
    float least, greatest;
    float epsilon;            /* of the narrowest float type that holds the weights */
    float relative, absolute; /* a weight may lie relative * |weight| + absolute from its level */
} FittedGroup;

/* In lanes, which the compiler makes a vector of. */
static inline FittedGroup group_of(const float *weights, size_t count)
{
    float least[4], greatest[4];
    uint32_t used_bits[4] = {0};
    for (size_t k = 0; k < 4; k++)
        least[k] = greatest[k] = weights[0];
    for (size_t i = 0; i < count; i += 4) {
        float four[4] = {weights[0], weights[0], weights[0], weights[0]};
        uint32_t bits[4];
        if (i + 4 <= count)
            memcpy(four, weights + i, sizeof four);
        else
            memcpy(four, weights + i, (count - i) * sizeof(float));
        memcpy(bits, four, sizeof bits);
        for (size_t k = 0; k < 4; k++) {
            least[k] = MIN(least[k], four[k]);
            greatest[k] = MAX(greatest[k], four[k]);
            used_bits[k] |= bits[k];
        }
    }
    FittedGroup group = {weights, count, least[0], greatest[0], F32_EPSILON, 0, 0};
    for (size_t k = 1; k < 4; k++) {
        group.least = MIN(group.least, least[k]);
        group.greatest = MAX(group.greatest, greatest[k]);
        used_bits[0] |= used_bits[k];
    }
    if ((used_bits[0] & 0x1FFF) == 0)
        group.epsilon = (used_bits[0] & 0xFFFF) == 0 ? BF16_EPSILON : F16_EPSILON;
    return group;
}

static float signed_peak(const FittedGroup *group)
{
    return group->greatest > -group->least ? group->greatest : group->least;
}

/* The scale and min come from the extremes, so their errors add to each weight's own. Only a fine
 * grid needs less room than BF16 does to be told from its neighbours. */
static void set_tolerance(const QuantGrid *grid, FittedGroup *group)
{
    float epsilon = group->epsilon;
    float room = 2 * (grid->count > FINE_GRID && !grid->table ? epsilon : BF16_EPSILON);
    float peak = fabsf(signed_peak(group));
    group->relative = quant_grid_has_free_min(grid) ? 0 : room;
    group->absolute = peak * 0x1p-17F + (epsilon >= F16_EPSILON ? 0x1p-24F : 0);
    if (quant_grid_has_free_min(grid))
        group->absolute += room * MAX(peak, group->greatest - group->least);
}

/* Integer levels have no bounds yet: the caller sees whether those that were used fit the type. */
static float level_near(const QuantGrid *grid, float position)
{
    return grid->table ? grid->table->levels[quant_grid_nearest(grid, position)]
                       : (float)round_to_integer(position);
}

/* Rounds the group under the fit, and refits the scale and min to those levels. Returns the mean
 * squared error, or infinity at the first weight that lies too far from its level. */
static double refit(const QuantGrid *grid, const FittedGroup *group, GridFit *fit)
{
    QParams qparams = fit->qparams;
    float inverse = 1 / qparams.scale;
    double levels = 0, squares = 0, errors = 0, products = 0, squared_errors = 0;
    for (size_t i = 0; i < group->count; i++) {
        float weight = group->weights[i],
              level = level_near(grid, (weight - qparams.min) * inverse);
        double error = weight - ((double)qparams.scale * level + qparams.min);
        if (fabs(error) > group->relative * fabsf(weight) + group->absolute)
            return INFINITY;
        levels += level;
        squares += level * level;
        errors += error;
        products += error * level;
        squared_errors += error * error;
    }
    double count = (double)group->count, share = quant_grid_has_free_min(grid) ? 1 / count : 0;
    double covariance = products - errors * levels * share;
    double slope = covariance / (squares - levels * levels * share);
    double shift = (errors - slope * levels) * share;
    *fit = (GridFit){
        {(float)(qparams.scale + slope), (float)(qparams.min + shift)}, 0, levels, squares};
    return (squared_errors - slope * covariance - errors * errors * share) / count;
}

static void add_fit(GridFits *fits, GridFit fit)
{
    if (fits->count < GRID_MAX_FITS)
        fits->fits[fits->count++] = fit;
}

/* The peak is tried on each level. FP8's levels repeat in every binade, so its top one will do. */
static void fit_table(const QuantGrid *grid, const FittedGroup *group, GridFits *fits)
{
    enum { OUTER_LEVELS = 8 };
    float peak = signed_peak(group);
    for (int rank = 0; rank < grid->count; rank++) {
        if (rank == OUTER_LEVELS)
            rank = MAX(rank, grid->count - OUTER_LEVELS);
        float level = grid->table->levels[rank];
        if (level == 0 || ((level < 0) != (peak < 0) && grid->sign != SIGN_EITHER))
            continue;
        GridFit fit = {.qparams.scale = peak / level};
        if (refit(grid, group, &fit) < INFINITY)
            add_fit(fits, fit);
    }
}

/* The most steps that lie between the extremes, or without a stored min between 0 and the peak. */
static int max_steps(const QuantGrid *grid, const FittedGroup *group)
{
    /* Any finer grid is lost in BF16's rounding of the min. */
    if (quant_grid_has_free_min(grid) && group->epsilon == BF16_EPSILON)
        return MIN(grid->count, FINE_GRID) - 1;
    if (grid->min == STORED_ZERO_POINT && group->least < 0 && group->greatest > 0) {
        float peak_share = fabsf(signed_peak(group)) / (group->greatest - group->least);
        return (int)((float)grid->count * peak_share) + 1;
    }
    return grid->min == STORED_NONE ? (int)-grid->lowest : grid->count - 1;
}

static float spanned(const QuantGrid *grid, const FittedGroup *group)
{
    return quant_grid_has_free_min(grid) ? group->greatest - group->least
                                         : fabsf(signed_peak(group));
}

static bool find_coarsest(const QuantGrid *grid, const FittedGroup *group, GridFit *fit)
{
    float span = spanned(grid, group), min = quant_grid_has_free_min(grid) ? group->least : 0;
    for (int steps = 1; steps <= max_steps(grid, group); steps++) {
        *fit = (GridFit){.qparams = {span / (float)steps, min}};
        double error = refit(grid, group, fit);
        /* On a fine grid, the rounding of the extremes can put a weight on the wrong level. */
        bool doubtful = (group->relative * span + group->absolute) * 2 > fit->qparams.scale;
        if (error < INFINITY && doubtful)
            error = refit(grid, group, fit);
        double limit = MAX_DISTANCE * fit->qparams.scale;
        if (error <= limit * limit)
            return true;
    }
    return false;
}

/* The same weights with each level l as factor * l + shift. */
static GridFit relabel(GridFit fit, size_t count, int factor, int shift)
{
    double scale = (double)fit.qparams.scale / factor, sum = fit.sum * factor;
    return (GridFit){{(float)scale, (float)(fit.qparams.min - scale * shift)},
                     0,
                     sum + (double)count * shift,
                     fit.squares * factor * factor + (2 * sum + (double)count * shift) * shift};
}

/* Every fit of the group is the coarsest one, divided, negated or shifted. */
static void fit_integers(const QuantGrid *grid, const FittedGroup *group, GridFits *fits)
{
    GridFit coarsest;
    if (!find_coarsest(grid, group, &coarsest))
        return;
    QParams qparams = coarsest.qparams;
    int low = (int)round_to_integer((group->least - qparams.min) / qparams.scale);
    int high = (int)round_to_integer((group->greatest - qparams.min) / qparams.scale);
    if (!quant_grid_has_free_min(grid)) {
        low = MIN(low, 0);
        high = MAX(high, 0);
    }
    int bottom = (int)grid->lowest, top = (int)grid->highest;
    for (int factor = 1; factor * MAX(high - low, 1) < grid->count && fits->count < GRID_MAX_FITS;
         factor++) {
        GridFit finer = relabel(coarsest, group->count, factor, 0);
        if (grid->min == STORED_ZERO_POINT) {
            finer.zero_point = -factor * low;
            add_fit(fits, finer);
        } else if (grid->min != STORED_NONE) {
            for (int shift = -factor * low;
                 shift + factor * high <= top && fits->count < GRID_MAX_FITS; shift++)
                add_fit(fits, relabel(coarsest, group->count, factor, shift));
        } else {
            if (factor * low >= bottom && factor * high <= top)
                add_fit(fits, finer);
            bool may_negate = grid->sign == SIGN_EITHER ||
                              (grid->sign == SIGN_NEGATIVE_IF_NEEDED && fits->count == 0);
            if (may_negate && -factor * high >= bottom && -factor * low <= top)
                add_fit(fits, relabel(coarsest, group->count, -factor, 0));
        }
    }
}

bool grid_fit(const QuantGrid *grid, const float *weights, size_t count, GridFits *fits)
{
    FittedGroup group = group_of(weights, count);
    double hidden = (double)group.epsilon * signed_peak(&group) / 8;
    set_tolerance(grid, &group);
    fits->count = 0;
    fits->length = count;
    fits->tolerance = hidden * hidden * (double)count;
    if (spanned(grid, &group) < MIN_SCALE * GRID_MAX_LEVELS) {
        double length = (double)count;
        if (!quant_grid_has_free_min(grid))
            group.least = 0;
        add_fit(fits, (GridFit){.qparams.min = group.least});
        /* The K-quants have no positive min. */
        if (group.least > 0)
            add_fit(fits, (GridFit){{group.least, 0}, 0, length, length});
    } else if (grid->table) {
        fit_table(grid, &group, fits);
    } else {
        fit_integers(grid, &group, fits);
    }
    return fits->count > 0;
}

/* Two weights on a grid are equal or a whole gap apart, but for their rounding. On integers around
 * zero, so are their magnitudes. */
static bool has_close_pair(const QuantGrid *grid, const FittedGroup *group)
{
    float window[PROBED_WEIGHTS];
    size_t half = PROBED_WEIGHTS / 2;
    memcpy(window, group->weights, half * sizeof(float));
    memcpy(window + half, group->weights + group->count - half, half * sizeof(float));
    if (!grid->table && !quant_grid_has_free_min(grid))
        for (size_t k = 0; k < PROBED_WEIGHTS; k++)
            window[k] = fabsf(window[k]);
    float share = grid->table ? grid->table->least_gap : 1 / (float)max_steps(grid, group);
    /* A decoder may have rounded scale * level before it added the min. */
    float allowance = quant_grid_has_free_min(grid) ? 0.6F : 0.95F;
    float least_gap = allowance * share * spanned(grid, group);
    float relative_gap = grid->table ? allowance * grid->table->relative_gap : 0;
    for (size_t i = 0; i < group->count; i++) {
        float weight = window[i], size = fabsf(weight);
        float gap = MAX(least_gap, relative_gap * size);
        gap -= 2 * BF16_EPSILON * (size + gap);
        int close = 0;
        for (size_t k = 0; k < PROBED_WEIGHTS; k++)
            close |= -(window[k] != weight) & -(fabsf(window[k] - weight) < gap);
        if (close)
            return true;
    }
    return false;
}

bool grid_probe(const QuantGrid *grid, const float *weights, size_t count, size_t group)
{
    if (group < GRID_LEAST_GROUP)
        return false;
    size_t length = MIN(group, PROBED_WEIGHTS);
    /* Equal weights say nothing. */
    for (size_t start = 0; start + length <= count; start += group % length == 0 ? length : group) {
        FittedGroup window = group_of(weights + start, length);
        if (window.least == window.greatest)
            continue;
        GridFits fits;
        return !has_close_pair(grid, &window) && grid_fit(grid, window.weights, length, &fits);
    }
    return false;
}

static float store_number(const QuantGrid *grid, double value, float unit)
{
    return unit * precision_round(&grid->precision, (float)(value / unit));
}

double grid_store(const QuantGrid *grid, const GridFits *fits, SuperScales super, QParams *qparams)
{
    double least_cost = DBL_MAX, length = (double)fits->length;
    for (size_t i = 0; i < fits->count && least_cost > fits->tolerance; i++) {
        const GridFit *fit = &fits->fits[i];
        QParams stored = {store_number(grid, fit->qparams.scale, super.scale), 0};
        double slope = (double)stored.scale - fit->qparams.scale, shift = 0;
        if (quant_grid_has_free_min(grid)) {
            double wanted = fit->qparams.min - slope * fit->sum / length;
            stored.min = super.min != 0 ? store_number(grid, wanted, super.min) : (float)wanted;
            shift = (double)stored.min - fit->qparams.min;
        } else {
            stored.min = (float)-fit->zero_point * stored.scale;
        }
        double cost =
            slope * (slope * fit->squares + 2 * shift * fit->sum) + shift * shift * length;
        if (cost < least_cost) {
            least_cost = cost;
            *qparams = stored;
        }
    }
    return least_cost;
}
