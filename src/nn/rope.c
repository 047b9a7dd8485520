#include "nn/rope.h"

#include "nn/runtime.h"

#include <math.h>

/* The pair that turns so many times over the original context. */
static double pair_turning(const Rotary *rotary, double turns)
{
    return (double)rotary->dimensions * log((double)rotary->original_context / (turns * 2 * G_PI)) /
           (2 * log((double)rotary->base));
}

static double slowed_share(const Rotary *rotary, size_t pair)
{
    if (!rotary->yarn)
        return 1;
    double low = fmax(floor(pair_turning(rotary, rotary->fast_turns)), 0);
    double high =
        fmin(ceil(pair_turning(rotary, rotary->slow_turns)), (double)rotary->dimensions - 1);
    return CLAMP(((double)pair - low) / fmax(high - low, 0.001), 0, 1);
}

float *rotary_table(const Rotary *rotary, size_t length, GError **error)
{
    size_t dimensions = rotary->dimensions, pairs = dimensions / 2;
    const View *view = rotary->long_divisors && length > rotary->original_context
                           ? rotary->long_divisors
                           : rotary->divisors;
    g_autofree float *divisors = g_new(float, pairs);
    if (view && !view_read(view, 0, view->rows, divisors, error))
        return NULL;
    double magnitude = rotary->magnitude;
    if (rotary->yarn && rotary->factor > 1)
        magnitude *= 1 + 0.1 * log((double)rotary->factor);

    float *table = runtime_floats(length * 2 * dimensions, error);
    for (size_t pair = 0; table && pair < pairs; pair++) {
        double slowed = slowed_share(rotary, pair);
        double rate = pow(rotary->base, -2.0 * (double)pair / (double)dimensions) /
                      (view ? divisors[pair] : 1) * (1 - slowed + slowed / rotary->factor);
        size_t first = rotary->neighbours ? 2 * pair : pair;
        size_t second = first + (rotary->neighbours ? 1 : pairs);
        for (size_t position = 0; position < length; position++) {
            float *cosines = table + position * 2 * dimensions, *sines = cosines + dimensions;
            cosines[first] = cosines[second] = (float)(magnitude * cos(rate * (double)position));
            sines[second] = (float)(magnitude * sin(rate * (double)position));
            sines[first] = -sines[second];
        }
    }
    return table;
}
