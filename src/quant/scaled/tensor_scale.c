#include "quant/scaled/tensor_scale.h"

#include "quant/type.h"

#include <glib.h>

const float *tensor_scale_remove(float scale, const float *weights, size_t count, float *room)
{
    if (scale == 0)
        return weights;
    /* A weight may outgrow the scale, if that came from a sample or calibration moved it. */
    float largest = type_get(TYPE_NVFP4)->largest;
    for (size_t i = 0; i < count; i++) {
        float value = weights[i] / scale;
        room[i] = CLAMP(value, -largest, largest);
    }
    return room;
}

void tensor_scale_apply(float scale, float *values, size_t count)
{
    for (size_t i = 0; scale != 0 && i < count; i++)
        values[i] *= scale;
}
