/* scheme_encode and scheme_decode for the codings that are not rotated. */
#pragma once

#include "quant/scheme.h"

void groups_encode(const QuantScheme *scheme, const float *weights, QuantizedSpan *span);
void groups_decode(const QuantScheme *scheme, const QuantizedSpan *span, float *weights);
