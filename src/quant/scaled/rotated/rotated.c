#include "quant/scaled/rotated/rotated.h"

#include "quant/codec.h"
#include "quant/scaled/rotated/rotated_kernels.h"

#include <glib.h>

const float rotated_codebook[ROTATED_CODEBOOK_LENGTH] = {
    -0.980602F, -0.794529F, -0.638165F, -0.500986F, -0.377321F, -0.263187F, -0.155210F, -0.050720F,
    0.052541F,  0.156985F,  0.265284F,  0.379533F,  0.502636F,  0.638953F,  0.794876F,  0.980671F};

static const RotatedKernels *kernels(void)
{
    return FOR_ISA(rotated_kernels, codec_isa());
}

void rotated_encode(const QuantScheme *scheme, const float *weights, QuantizedSpan *span)
{
    g_assert(span->columns % HADAMARD_SIZE == 0 && scheme->other_rotation == 0);
    g_assert(scheme->levels != LEVELS_TWO_LEVEL || scheme->group == (scheme->bits == 4 ? 16 : 32));
    g_autofree float *scratch = g_new(float, rotated_scratch_length(span->columns));
    kernels()->encode(scheme, weights, span, scratch);
}

void rotated_decode(const QuantScheme *scheme, const QuantizedSpan *span, float *weights)
{
    kernels()->decode(scheme, span, weights);
}

void rotated_refit(const float *weights, QuantizedSpan *span)
{
    kernels()->refit(weights, span);
}

void rotated_rotate(const float *in, size_t count, float *out)
{
    kernels()->rotate(in, count, out);
}
