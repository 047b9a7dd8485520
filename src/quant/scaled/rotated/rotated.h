/* scheme_encode and scheme_decode for the schemes that rotate their rows:
 *
 *     codes = quantize(w H),        w = dequantize(codes) H,        H H = I
 *
 * H is a Hadamard matrix for each run of HADAMARD_SIZE weights (hadamard.h). It spreads an outlier
 * over the run, as in QuaRot (Ashkboos et al. 2024), so that the weights are nearly Gaussian.
 *
 * Of LEVELS_TWO_LEVEL, the encoder takes 4 bits in groups of 16, or 6 bits in groups of 32. The
 * decoder takes any whose rows are a multiple of 16. */
#pragma once

#include "quant/scheme.h"

enum { ROTATED_CODEBOOK_LENGTH = 16 };

/* The default levels of a 4-bit grid, rising. */
extern const float rotated_codebook[ROTATED_CODEBOOK_LENGTH];

void rotated_encode(const QuantScheme *scheme, const float *weights, QuantizedSpan *span);
void rotated_decode(const QuantScheme *scheme, const QuantizedSpan *span, float *weights);

/* scheme_encode for a scheme that is `refit_only`. */
void rotated_refit(const float *weights, QuantizedSpan *span);

/* Rotates runs of HADAMARD_SIZE weights, or turns them back. `out` may be `in`. */
void rotated_rotate(const float *in, size_t count, float *out);
