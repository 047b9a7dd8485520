/* Which matrices of a GGUF export get a tensor's scale if they become NVFP4. llama.cpp loads one
 * for most, but only some of its graphs apply it; data/tensor_scales.json lists those. */
#pragma once

#include "export/export.h"

/* Sets takes_scale. */
void tensor_scales_mark(Export *export);

/* Instead, as llama-quantize sees a file: a source's scales become tensors like any other, and
 * their weights are what the blocks hold. */
void tensor_scales_separate(Export *export);
