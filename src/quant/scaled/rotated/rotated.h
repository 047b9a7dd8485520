/* scheme_encode and scheme_decode for the codings that rotate their rows. The encoder takes
 * rotations of HADAMARD_SIZE, and grids of 4 bits in groups of 16 or of 6 bits in groups of 32.
 * The decoder takes any grid whose rows are a multiple of 16. */
#pragma once

#include "quant/scheme.h"

enum { ROTATED_CODEBOOK_LENGTH = 16 };

/* The usual levels of a 4-bit grid, rising. */
extern const float rotated_codebook[ROTATED_CODEBOOK_LENGTH];

void rotated_encode(const QuantScheme *scheme, const float *weights, QuantizedSpan *span);
void rotated_decode(const QuantScheme *scheme, const QuantizedSpan *span, float *weights);

/* scheme_encode for a coding that is `refit_only`. */
void rotated_refit(const float *weights, QuantizedSpan *span);

/* Rotates runs of HADAMARD_SIZE weights, or turns them back. `out` may be `in`. */
void rotated_rotate(const float *in, size_t count, float *out);
