/* The layers that vLLM multiplies as one matrix, and those too narrow for its kernels. */
#pragma once

#include "export/export.h"
#include "model/layer_roles.h"

/* For tensors that are in their final order. */
void fusion_apply(Export *export, LayerRoles *roles);

/* Adds a later tensor, which stands alone, to the ring that ends with `last`. */
static inline void fusion_link(ExportTensor *last, ExportTensor *tensor)
{
    int32_t distance = (int32_t)(tensor - last);
    tensor->next_fused = last->next_fused - distance;
    last->next_fused = distance;
}
