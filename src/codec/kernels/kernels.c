/* Gathers the types into one table. */
#include "codec/kernels/kernels.h"

#include "codec/kernels/float8.h"
#include "codec/kernels/floats.h"
#include "codec/kernels/types/iq4_nl.h"
#include "codec/kernels/types/iq4_xs.h"
#include "codec/kernels/types/mxfp4.h"
#include "codec/kernels/types/nvfp4.h"
#include "codec/kernels/types/q2_k.h"
#include "codec/kernels/types/q3_k.h"
#include "codec/kernels/types/q4_0.h"
#include "codec/kernels/types/q4_1.h"
#include "codec/kernels/types/q4_k.h"
#include "codec/kernels/types/q5_0.h"
#include "codec/kernels/types/q5_1.h"
#include "codec/kernels/types/q5_k.h"
#include "codec/kernels/types/q6_k.h"
#include "codec/kernels/types/q8_0.h"

typedef struct {
    void (*encode)(const float *weights, size_t count, void *elements);
    void (*decode)(const void *elements, size_t count, float *weights);
} FloatCodec;

typedef struct {
    void (*encode)(const Matrix *matrix, uint8_t *blocks);
    void (*decode)(const void *block, float *weights);
} BlockCodec;

static const FloatCodec float_codecs[TYPE_DECODED_COUNT] = {
    [TYPE_F16] = {f16_encode, f16_decode}, [TYPE_BF16] = {bf16_encode, bf16_decode},
    [TYPE_F32] = {f32_encode, f32_decode}, [TYPE_F64] = {NULL, f64_decode},
    [TYPE_F8_E4M3] = {NULL, e4m3_decode},  [TYPE_F8_E5M2] = {NULL, e5m2_decode},
};

static const BlockCodec block_codecs[TYPE_DECODED_COUNT] = {
    [TYPE_IQ4_NL] = {iq4_nl_encode, iq4_nl_decode}, [TYPE_IQ4_XS] = {iq4_xs_encode, iq4_xs_decode},
    [TYPE_MXFP4] = {mxfp4_encode, mxfp4_decode},    [TYPE_NVFP4] = {nvfp4_encode, nvfp4_decode},
    [TYPE_Q2_K] = {q2_k_encode, q2_k_decode},       [TYPE_Q3_K] = {q3_k_encode, q3_k_decode},
    [TYPE_Q4_0] = {q4_0_encode, q4_0_decode},       [TYPE_Q4_1] = {q4_1_encode, q4_1_decode},
    [TYPE_Q4_K] = {q4_k_encode, q4_k_decode},       [TYPE_Q5_0] = {q5_0_encode, q5_0_decode},
    [TYPE_Q5_1] = {q5_1_encode, q5_1_decode},       [TYPE_Q5_K] = {q5_k_encode, q5_k_decode},
    [TYPE_Q6_K] = {q6_k_encode, q6_k_decode},       [TYPE_Q8_0] = {q8_0_encode, q8_0_decode},
};

static void encode(const Type *type, const float *weights, size_t rows, size_t columns,
                   const float *importance, void *blocks)
{
    if (type->kind == TYPE_KIND_FLOAT)
        float_codecs[type_index(type)].encode(weights, rows * columns, blocks);
    else
        block_codecs[type_index(type)].encode(&(Matrix){weights, rows, columns, importance},
                                              blocks);
}

static void decode(const Type *type, const void *blocks, size_t count, float *weights)
{
    if (type->block_length == 1) {
        float_codecs[type_index(type)].decode(blocks, count, weights);
        return;
    }
    const BlockCodec *codec = &block_codecs[type_index(type)];
    const uint8_t *block = blocks;
    for (size_t done = 0; done < count; done += type->block_length, block += type->block_bytes)
        codec->decode(block, weights + done);
}

const Kernels PER_ISA(kernels) = {floats_peak, encode, decode};
