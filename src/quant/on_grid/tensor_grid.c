#include "quant/on_grid/tensor_grid.h"

#include "quant/on_grid/grid_fit.h"
#include "quant/scaled/microscaled.h"

#include <glib.h>
#include <string.h>

static void add_value(GridSurvey *survey, float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    size_t slot = (bits * 0x9E3779B1U >> 22) % GRID_SURVEY_WEIGHTS;
    while (survey->weights[slot] != value && survey->weights[slot] != 0)
        slot = (slot + 1) % GRID_SURVEY_WEIGHTS;
    survey->count += survey->weights[slot] == 0;
    survey->weights[slot] = value;
}

void grid_survey_add(GridSurvey *survey, const Coding *coding, const float *weights, size_t count)
{
    if (coding->range != RANGE_MSE)
        return;
    survey->seen += count;
    if (!coding_has_two_scales(coding)) {
        for (size_t i = 0; i < count && survey->count <= GRID_MAX_LEVELS; i++) {
            if (weights[i] != 0)
                add_value(survey, weights[i]);
            else
                survey->has_zero = true;
        }
        return;
    }
    for (size_t at = 0; at + NVFP4_GROUP <= count && survey->count < GRID_SURVEY_WEIGHTS;
         at += NVFP4_GROUP) {
        if (codec_peak(weights + at, NVFP4_GROUP) == 0)
            continue;
        memcpy(survey->weights + survey->count, weights + at, NVFP4_GROUP * sizeof(float));
        survey->count += NVFP4_GROUP;
    }
}

static bool find_only_scale(const GridSurvey *survey, const QuantGrid *grid, Shared *shared)
{
    /* Values that do not repeat fit some grid by chance, if they are few. */
    if (survey->count > GRID_MAX_LEVELS || survey->seen < 2 * survey->count + GRID_LEAST_GROUP)
        return false;
    float values[GRID_MAX_LEVELS + 1];
    size_t count = 0;
    for (size_t slot = 0; slot < GRID_SURVEY_WEIGHTS; slot++)
        if (survey->weights[slot] != 0)
            values[count++] = survey->weights[slot];
    if (count == 0 || survey->has_zero)
        values[count++] = 0;
    GridFits fits;
    GridLine line;
    if (!grid_fit(grid, values, count, &fits))
        return false;
    grid_store(grid, &fits, (GridUnits){1, 1}, &line);
    if (line.scale == 0)
        return false;
    shared->scale = line.scale;
    shared->offset =
        grid->min_kind == MIN_ZERO_POINT ? fabsf(roundf(line.min / line.scale)) : line.min;
    return true;
}

static double scale_cost(const QuantGrid *grid, const GridFits *groups, size_t count, float scale)
{
    double cost = 0;
    GridLine line;
    for (size_t k = 0; k < count; k++)
        cost += grid_store(grid, &groups[k], (GridUnits){scale, 0}, &line);
    return cost;
}

/* A group's scale is the tensor's times an E4M3 number, which has one of 8 fractions. Each group
 * offers those 8, and the least rounded of them wins. */
static bool find_upper_scale(const GridSurvey *survey, const QuantGrid *grid, Shared *shared)
{
    enum { OFFERING_GROUPS = 8 };
    size_t count = survey->count / NVFP4_GROUP;
    if (!grid_probe(grid, survey->weights, survey->count, NVFP4_GROUP))
        return false;
    g_autofree GridFits *groups = g_new(GridFits, count);
    double tolerance = 0;
    for (size_t k = 0; k < count; k++) {
        if (!grid_fit(grid, survey->weights + k * NVFP4_GROUP, NVFP4_GROUP, &groups[k]))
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
                float offered = frexpf(groups[k].fits[i].line.scale / (float)fraction, &exponent);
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

bool grid_survey_finish(const GridSurvey *survey, const Coding *coding, Shared *shared)
{
    QuantGrid grid = quant_grid_of_coding(coding);
    return (coding_has_two_scales(coding) ? find_upper_scale : find_only_scale)(survey, &grid,
                                                                                shared);
}
