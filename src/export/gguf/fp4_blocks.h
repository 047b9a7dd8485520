/* A folder's MXFP4 and NVFP4 layers hold the same codes and scales as GGUF's blocks of those names,
 * in another order. Their tensors are therefore copied into a GGUF, and not encoded again. */
#pragma once

#include "export/export.h"

/* Gives each tensor that only rearranges such layers a view like that of a GGUF source's blocks.
 * NVFP4 needs its tensor's scale too, so call tensor_scales_mark first. */
void fp4_blocks_keep(Export *export);
