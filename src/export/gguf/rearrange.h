/* The members "permute", "reshape" and "split" of a tensor's rule. They use the selected block's
 * config, which keeps the error if the rule's sizes do not add up to the tensor's. */
#pragma once

#include "export/gguf/architecture.h"

/* Keeps the error that the rule's sizes do not suit the tensor, unless there is one already. */
void refuse_sizes(JsonSettings *config, const ExportTensor *tensor);

/* The shape that a list of formulas gives. */
Shape shape_of_formulas(JsonSettings *config, const json_t *formulas);

/* Unless `permute` is NULL, makes the tensor what PyTorch writes as
 *
 *     tensor.reshape(axes).permute(order)
 *
 * `order` may leave out an axis, of which only the index `at` is kept, counted from 1. */
void rearrange_permute(Export *export, JsonSettings *config, ExportTensor *tensor,
                       const json_t *permute);

/* Gives the tensor the shape of `formulas`, unless that is NULL. */
void rearrange_reshape(Export *export, JsonSettings *config, ExportTensor *tensor,
                       const json_t *formulas);

/* Adds to the export the matrices that llama.cpp has in place of a fused one. */
void rearrange_split(Export *export, JsonSettings *config, const ExportTensor *fused,
                     const json_t *split, uint32_t block);
