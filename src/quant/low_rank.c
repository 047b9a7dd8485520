#include "quant/low_rank.h"

#include "quant/codec.h"
#include "quant/low_rank_kernels.h"

void product_add(const Product *product, float *weights, size_t stride)
{
    Isa isa = codec_isa();
    FOR_ISA(product_kernels, isa)->add(product, weights, stride);
}
