#include "codec/codec.h"

#include "codec/kernels/kernels.h"

static Isa chosen = ISA_COUNT; /* none yet */

void codec_use_isa(Isa isa)
{
    g_assert(isa_available(isa));
    chosen = isa;
}

Isa codec_isa(void)
{
    return chosen == ISA_COUNT ? isa_best() : chosen;
}

static const Kernels *kernels(void)
{
    Isa isa = codec_isa();
    return FOR_ISA(kernels, isa);
}

float codec_peak(const float *values, size_t count)
{
    return kernels()->peak(values, count);
}

void codec_encode(const Type *type, const float *weights, size_t rows, size_t columns,
                  const float *importance, void *blocks)
{
    g_assert(type_can_encode(type) && type_fits(type, columns));
    if (rows > 0 && columns > 0)
        kernels()->encode(type, weights, rows, columns, importance, blocks);
}

void codec_decode(const Type *type, const void *blocks, size_t count, float *weights)
{
    g_assert(type_can_decode(type) && type_fits(type, count));
    if (count > 0)
        kernels()->decode(type, blocks, count, weights);
}
