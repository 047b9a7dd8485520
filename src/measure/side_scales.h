/* In a GGUF file, llama.cpp multiplies X.weight by X.scale: one number, or one for each expert.
 * NVFP4 that was converted from other formats has them. */
#pragma once

#include "model/export/export.h"

/* For a comparison of two arrays of ExportTensor: takes the scales out of the first, and applies
 * them to its weights. One that the second has too is a weight like any other, and stays. */
void side_scales_fold(Export *export, GArray *tensors, const GArray *others);
