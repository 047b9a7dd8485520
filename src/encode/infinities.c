#include "encode/infinities.h"

#include "container/tensor_name.h"
#include "quant/codec.h"

#include <math.h>

float infinities_peak(const char *name, const View *view, const float *values, size_t count)
{
    float peak = codec_peak(values, count);
    if (isfinite(peak) || name_is_parameter(name, view->shape.rank))
        return peak;
    peak = 0;
    for (size_t i = 0; i < count; i++) {
        if (isnan(values[i]))
            return NAN;
        if (!isinf(values[i]))
            peak = fmaxf(peak, fabsf(values[i]));
    }
    return peak;
}

void infinities_hide(const char *name, const View *view, Scratch *scratch, size_t count)
{
    if (name_is_parameter(name, view->shape.rank))
        return;
    for (size_t i = 0; i < count; i++) {
        if (isinf(scratch->weights[i]) && scratch->weights[i] == scratch->decoded[i]) {
            scratch->weights[i] = scratch->decoded[i] = 0;
            scratch->held = NULL;
        }
    }
}
