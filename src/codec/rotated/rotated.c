/* Placeholder. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include <stdlib.h>
#include "codec/rotated/rotated.h"
void rotated_encode(const Coding *coding, const float *weights, Coded *coded) { abort(); }
void rotated_decode(const Coding *coding, const Coded *coded, float *weights) { abort(); }
