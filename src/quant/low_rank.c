#include "quant/low_rank.h"

#include "quant/codec.h"
#include "quant/low_rank_kernels.h"

void low_rank_add(const LowRankProduct *product, float *weights, size_t stride)
{
    Isa isa = codec_isa();
    FOR_ISA(low_rank_kernels, isa)->add(product, weights, stride);
}
