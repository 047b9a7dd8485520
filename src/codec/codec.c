#include "codec/codec.h"

#include "codec/kernels/kernels.h"

static const Kernels *const built[ISA_COUNT] = {
    [ISA_BASELINE] = &kernels_baseline,
#if defined(__x86_64__)
    [ISA_AVX2] = &kernels_avx2,
    [ISA_AVX512] = &kernels_avx512,
#endif
};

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

float codec_peak(const float *values, size_t count)
{
    return built[codec_isa()]->peak(values, count);
}

void codec_encode(const Type *type, const float *weights, size_t rows, size_t columns,
                  const float *importance, void *blocks)
{
    g_assert(type_can_encode(type) && type_fits(type, columns));
    if (rows > 0 && columns > 0)
        built[codec_isa()]->encode(type, weights, rows, columns, importance, blocks);
}

void codec_decode(const Type *type, const void *blocks, size_t count, float *weights)
{
    g_assert(type_can_decode(type) && type_fits(type, count));
    if (count > 0)
        built[codec_isa()]->decode(type, blocks, count, weights);
}
