/* coding_encode and coding_decode for the codings that are not rotated. */
#pragma once

#include "quant/scheme.h"

void grouped_encode(const Coding *coding, const float *weights, Coded *coded);
void grouped_decode(const Coding *coding, const Coded *coded, float *weights);
