/* coding_encode and coding_decode for the codings that rotate their rows. */
#pragma once

#include "codec/coding.h"

void rotated_encode(const Coding *coding, const float *weights, Coded *coded);
void rotated_decode(const Coding *coding, const Coded *coded, float *weights);
