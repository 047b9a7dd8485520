/* The members "reshape" and "split" of a tensor's rule. Both use the selected block's config, which
 * keeps the error if the rule's sizes do not add up to the tensor's. */
#pragma once

#include "export/gguf/architecture.h"

/* Gives the tensor the shape of `formulas`, unless that is NULL. */
void rearrange_reshape(Export *export, JsonSettings *config, ExportTensor *tensor,
                       const json_t *formulas);

/* Adds to the export the matrices that llama.cpp has in place of a fused one. */
void rearrange_split(Export *export, JsonSettings *config, const ExportTensor *fused,
                     const json_t *split, uint32_t block);
