/* In a GGUF file, NVFP4's X.weight may come with X.scale, which multiplies it, and X.input_scale.
 * Each is one F32, or one for each expert. A model holds them all as one tensor. */
#pragma once

#include "model/model.h"

typedef enum { SIDE_SCALE, SIDE_INPUT_SCALE, SIDE_COUNT } SideScaleKind;

typedef struct {
    const View *blocks;
    const View *sides[SIDE_COUNT]; /* the second may be NULL */
} SideScales;

/* How it is stored beside a weight of that shape. */
Part side_part(SideScaleKind side, const Shape *weight);

/* For a finished model from GGUF. The view of such a tensor reads true weights, and can be copied
 * only together with its sides. */
void side_scales_join(Model *model);

/* NULL unless the view is one of those. */
const SideScales *side_scales_of(const View *view);
