/* GGUF's NVFP4 blocks know of no tensor's scale, so where there is one they hold the weights
 * divided by it. A scale of 0 stands for none. */
#pragma once

#include <stddef.h>

/* What the blocks' encoder takes: `weights` itself, or `room` after it is filled. */
const float *tensor_scale_remove(float scale, const float *weights, size_t count, float *room);
/* From the blocks' values to weights. */
void tensor_scale_apply(float scale, float *values, size_t count);
