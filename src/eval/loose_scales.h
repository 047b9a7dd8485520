/* In a GGUF file, llama.cpp multiplies X.weight by X.scale: one number, or one for each expert.
 * A model joins those of NVFP4 to their weights; llama-quantize leaves them beside other types. */
#pragma once

#include "export/export.h"

/* For a comparison of two arrays of ExportTensor: takes the scales out of the first, and applies
 * them to its weights. One that the second has too is a weight like any other, and stays. */
void loose_scales_fold(Export *export, GArray *tensors, const GArray *others);
