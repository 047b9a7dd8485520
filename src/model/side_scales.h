/* In a GGUF file, NVFP4's X.weight may come with the side tensors X.scale, which multiplies it, and
 * X.input_scale. Each is one F32, or one for each expert. A model holds all three as one tensor. */
#pragma once

#include "model/model.h"

typedef enum { SIDE_SCALE, SIDE_INPUT_SCALE, SIDE_COUNT } SideScaleKind;

typedef struct {
    const View *blocks;
    const View *sides[SIDE_COUNT]; /* the second may be NULL */
} SideScales;

/* The name, type and shape of a side tensor, for a weight of this shape. */
Part side_part(SideScaleKind side, const Shape *weight);

/* A joined view, which borrows the views of `stored`. */
View *view_new_side_scaled(SideScales stored);

/* Joins each weight with its side tensors, in a finished model from GGUF. The joined view reads
 * scaled weights, and can be copied only together with its sides. */
void side_scales_join(Model *model);

/* The stored tensors of a joined view; NULL for any other view. */
const SideScales *side_scales_of(const View *view);
