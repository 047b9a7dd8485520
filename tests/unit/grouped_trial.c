#include "grouped_trial.h"

#include "quant/scaled/range_observer.h"

#include <math.h>

Trial trial_run(const QuantScheme *scheme, const float *weights, size_t rows, size_t columns)
{
    size_t count = rows * columns;
    Trial trial = {.decoded = g_new(float, count)};
    trial.coded = span_in_buffer(&trial.store, scheme, columns, 0, count);
    if (range_observer_need(scheme) != OBSERVE_NOTHING) {
        RangeObserver *survey = range_observer_new(scheme);
        do {
            for (size_t row = 0; row < rows; row++)
                range_observer_add(survey, weights + row * columns, columns);
        } while (!range_observer_finish(survey, &trial.coded.shared));
        range_observer_free(survey);
    }
    scheme_encode(scheme, weights, &trial.coded);
    scheme_decode(scheme, &trial.coded, trial.decoded);
    for (size_t i = 0; i < count; i++) {
        double miss = (double)trial.decoded[i] - weights[i];
        trial.error += miss * miss;
    }
    return trial;
}

void trial_clear(Trial *trial)
{
    span_buffer_clear(&trial->store);
    g_free(trial->decoded);
}

QuantScheme plain_scheme(Levels levels, unsigned bits, uint32_t group)
{
    return (QuantScheme){.levels = levels,
                         .bits = bits,
                         .granularity = group ? PER_GROUP : PER_CHANNEL,
                         .group = group,
                         .scale_type = type_get(TYPE_F32),
                         .range = RANGE_MINMAX,
                         .percentile = 99};
}

QuantScheme scheme_of_kind(size_t kind, uint32_t group)
{
    static const struct {
        Levels levels;
        unsigned bits;
    } kinds[KIND_COUNT] = {
        {LEVELS_SYMMETRIC, 2},  {LEVELS_SYMMETRIC, 3},  {LEVELS_SYMMETRIC, 4},
        {LEVELS_SYMMETRIC, 6},  {LEVELS_SYMMETRIC, 8},  {LEVELS_ZERO_POINT, 2},
        {LEVELS_ZERO_POINT, 3}, {LEVELS_ZERO_POINT, 4}, {LEVELS_ZERO_POINT, 6},
        {LEVELS_ZERO_POINT, 8}, {LEVELS_AFFINE, 2},     {LEVELS_AFFINE, 4},
        {LEVELS_AFFINE, 8},     {LEVELS_NF4, 4},        {LEVELS_FP4, 4},
        {LEVELS_LLM_INT8, 8},   {LEVELS_FP8, 8},
    };
    return plain_scheme(kinds[kind].levels, kinds[kind].bits, group);
}

void fill_like_weights(float *weights, size_t count, uint32_t seed)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    for (size_t i = 0; i < count; i++) {
        double share = g_rand_double_range(random, 1e-6, 1 - 1e-6);
        weights[i] = (float)(0.02 * log(share / (1 - share)));
    }
}

static double hard_weight(GRand *random, size_t row, size_t column, double size)
{
    double uniform = g_rand_double_range(random, -1, 1);
    switch (row % 9) {
    case 0: /* ties, and zeros of both signs */
        return round(4 * uniform) * size;
    case 1:
        return 0;
    case 2:
        return size * (1 + 1e-6 * uniform);
    case 3:
        return column % 41 == 0 ? size * uniform : 0;
    case 4:
        return -size * fabs(uniform);
    case 5:
        return ldexp(uniform, g_rand_int_range(random, -150, 50));
    case 6:
        return size;
    case 7:
        return ldexp(uniform, -140);
    default:
        return size * uniform * uniform * uniform;
    }
}

void fill_hard_rows(float *weights, size_t rows, size_t columns, float largest)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (size_t row = 0; row < rows; row++) {
        double size = ldexp(1, g_rand_int_range(random, -70, 52));
        for (size_t column = 0; column < columns; column++) {
            double weight = hard_weight(random, row, column, size);
            weights[row * columns + column] = (float)CLAMP(weight, -largest, largest);
        }
    }
}
