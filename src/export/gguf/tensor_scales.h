/* Which matrices of a GGUF export get a per-tensor scale if they become NVFP4. llama.cpp loads such
 * a scale for most matrices, but only some of its graphs apply it; data/tensor_scales.json lists
 * those. */
#pragma once

#include "export/export.h"

/* Sets each tensor's takes_scale. */
void tensor_scales_mark(Export *export);

/* Treats the scales as llama-quantize does instead: a source's scales become tensors like any
 * other, and their weights are the unscaled values of the blocks. */
void tensor_scales_separate(Export *export);
