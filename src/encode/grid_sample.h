/* Tells from a few rows whether a tensor lies on its planned type's grid, before any LoRA. */
#pragma once

#include "encode/encoder.h"

typedef struct {
    bool on_grid;
    bool stays_on_grid;   /* as well, any LoRA is small in every row that was seen */
    double typical_error; /* of the type on ordinary weights, as a share of their squares */
} GridSample;

/* A tensor that is copied, or becomes F32, is on no grid. One in F16 or BF16 counts only if a LoRA
 * is small for that type, and never stays. */
bool grid_sample(const ExportTensor *tensor, const TensorStorage *storage, GridSample *sample,
                 GError **error);
