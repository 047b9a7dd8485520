#include "quant/scaled/rotated/rotated.h"

#include "quant/codec.h"
#include "quant/scaled/rotated/rotated_kernels.h"

#include <glib.h>

const float rotated_codebook[ROTATED_CODEBOOK_LENGTH] = {
    -0.980602F, -0.794529F, -0.638165F, -0.500986F, -0.377321F, -0.263187F, -0.155210F, -0.050720F,
    0.052541F,  0.156985F,  0.265284F,  0.379533F,  0.502636F,  0.638953F,  0.794876F,  0.980671F};

static const RotatedKernels *kernels(void)
{
    Isa isa = codec_isa();
    return FOR_ISA(rotated_kernels, isa);
}

void rotated_encode(const Coding *coding, const float *weights, Coded *coded)
{
    g_assert(coded->columns % CODING_ROTATION == 0 && coding->other_rotation == 0);
    g_assert(coding->levels != LEVELS_GRID || coding->group == (coding->bits == 4 ? 16 : 32));
    g_autofree float *scratch = g_new(float, rotated_scratch_length(coded->columns));
    kernels()->encode(coding, weights, coded, scratch);
}

void rotated_decode(const Coding *coding, const Coded *coded, float *weights)
{
    kernels()->decode(coding, coded, weights);
}

void rotated_refit(const float *weights, Coded *coded)
{
    kernels()->refit(weights, coded);
}

void rotated_rotate(const float *in, size_t count, float *out)
{
    kernels()->rotate(in, count, out);
}
