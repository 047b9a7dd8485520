#include "quant/on_grid/grid_fit.h"
#include "quant/on_grid/keep_grid.h"
#include "quant/scaled/microscaled.h"

#include <glib.h>
#include <string.h>

static void add_value(TensorGrid *seen, float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    size_t slot = (bits * 0x9E3779B1U >> 22) % TENSOR_GRID_WEIGHTS;
    while (seen->weights[slot] != value && seen->weights[slot] != 0)
        slot = (slot + 1) % TENSOR_GRID_WEIGHTS;
    seen->count += seen->weights[slot] == 0;
    seen->weights[slot] = value;
}

void tensor_grid_add(TensorGrid *seen, const QuantScheme *scheme, const float *weights,
                     size_t count)
{
    if (scheme->range != RANGE_MSE)
        return;
    seen->seen += count;
    if (!scheme_is_nvfp4(scheme)) {
        for (size_t i = 0; i < count && seen->count <= GRID_MAX_LEVELS; i++) {
            if (weights[i] != 0)
                add_value(seen, weights[i]);
            else
                seen->has_zero = true;
        }
        return;
    }
    for (size_t at = 0; at + NVFP4_GROUP <= count && seen->count < TENSOR_GRID_WEIGHTS;
         at += NVFP4_GROUP) {
        if (codec_peak(weights + at, NVFP4_GROUP) == 0)
            continue;
        memcpy(seen->weights + seen->count, weights + at, NVFP4_GROUP * sizeof(float));
        seen->count += NVFP4_GROUP;
    }
}

static bool find_only_scale(const TensorGrid *seen, const QuantGrid *grid, SharedScales *shared)
{
    /* Values that do not repeat fit some grid by chance, if they are few. */
    if (seen->count > GRID_MAX_LEVELS || seen->seen < 2 * seen->count + GRID_LEAST_GROUP)
        return false;
    float values[GRID_MAX_LEVELS + 1];
    size_t count = 0;
    for (size_t slot = 0; slot < TENSOR_GRID_WEIGHTS; slot++)
        if (seen->weights[slot] != 0)
            values[count++] = seen->weights[slot];
    if (count == 0 || seen->has_zero)
        values[count++] = 0;
    GridFits fits;
    QParams qparams;
    if (!grid_fit(grid, values, count, &fits))
        return false;
    grid_store(grid, &fits, (SuperScales){1, 1}, &qparams);
    if (qparams.scale == 0)
        return false;
    shared->scale = qparams.scale;
    shared->offset = quant_grid_offset(grid, qparams);
    return true;
}

static double scale_cost(const QuantGrid *grid, const GridFits *groups, size_t count, float scale)
{
    double cost = 0;
    QParams qparams;
    for (size_t k = 0; k < count; k++)
        cost += grid_store(grid, &groups[k], (SuperScales){scale, 0}, &qparams);
    return cost;
}

/* A group's scale is the tensor's times an E4M3 number, which has one of 8 fractions. Each group
 * offers those 8, and the least rounded of them wins. */
static bool find_upper_scale(const TensorGrid *seen, const QuantGrid *grid, SharedScales *shared)
{
    enum { OFFERING_GROUPS = 8 };
    size_t count = seen->count / NVFP4_GROUP;
    if (!grid_probe(grid, seen->weights, seen->count, NVFP4_GROUP))
        return false;
    g_autofree GridFits *groups = g_new(GridFits, count);
    double tolerance = 0;
    for (size_t k = 0; k < count; k++) {
        if (!grid_fit(grid, seen->weights + k * NVFP4_GROUP, NVFP4_GROUP, &groups[k]))
            return false;
        tolerance += groups[k].tolerance;
    }
    float power = shared->scale;
    double least_cost = scale_cost(grid, groups, count, power);
    if (least_cost <= tolerance)
        return true;
    for (size_t k = 0; k < MIN(count, OFFERING_GROUPS); k++) {
        for (size_t i = 0; i < groups[k].count; i++) {
            for (int fraction = 8; fraction < 16; fraction++) {
                int exponent;
                float offered =
                    frexpf(groups[k].fits[i].qparams.scale / (float)fraction, &exponent);
                float scale = 2 * power * MAX(offered, 0.5F);
                double cost = scale_cost(grid, groups, count, scale);
                if (cost < least_cost) {
                    least_cost = cost;
                    shared->scale = scale;
                }
            }
        }
    }
    /* Groups whose scales are free gain nothing worth the power of two. */
    if (least_cost > 16 * tolerance + scale_cost(grid, groups, count, power) / 16)
        shared->scale = power;
    return shared->scale != power;
}

bool tensor_grid_finish(const TensorGrid *seen, const QuantScheme *scheme, SharedScales *shared)
{
    QuantGrid grid = quant_grid_of_scheme(scheme);
    return (scheme_is_nvfp4(scheme) ? find_upper_scale : find_only_scale)(seen, &grid, shared);
}
