/* Gathers the types into one table. */
#include "quant/ggml/ggml_kernels.h"

#include "quant/ggml/codebook/decode.h"
#include "quant/ggml/codebook/encode.h"
#include "quant/ggml/types/decoded_only.h"
#include "quant/ggml/types/recipes.h"
#include "quant/simd/float8.h"
#include "quant/simd/floats.h"

typedef struct {
    void (*encode)(const float *weights, size_t count, void *elements);
    void (*decode)(const void *elements, size_t count, float *weights);
} FloatCodec;

typedef struct {
    void (*encode)(const WeightRows *matrix, uint8_t *blocks);
    void (*decode)(const void *block, float *weights);
} BlockCodec;

static const FloatCodec float_codecs[TYPE_DECODED_COUNT] = {
    [TYPE_F16] = {f16_encode, f16_decode}, [TYPE_BF16] = {bf16_encode, bf16_decode},
    [TYPE_F32] = {f32_encode, f32_decode}, [TYPE_F64] = {NULL, f64_decode},
    [TYPE_F8_E4M3] = {NULL, e4m3_decode},  [TYPE_F8_E5M2] = {NULL, e5m2_decode},
};

#define CODEC_ROW(id, name) [id] = {name##_encode, name##_decode},
static const BlockCodec block_codecs[TYPE_DECODED_COUNT] = {[TYPE_Q1_0] = {NULL, q1_0_decode},
                                                            [TYPE_IQ1_S] = {NULL, iq1_s_decode},
                                                            [TYPE_TQ1_0] = {NULL, tq1_0_decode},
                                                            [TYPE_IQ1_M] = {NULL, iq1_m_decode},
                                                            [TYPE_TQ2_0] = {NULL, tq2_0_decode},
                                                            [TYPE_Q2_0] = {NULL, q2_0_decode},
                                                            EACH_RECIPE(CODEC_ROW)};

static void encode(const Type *type, const float *weights, size_t rows, size_t columns,
                   const float *importance, void *blocks)
{
    if (type->kind == TYPE_KIND_FLOAT)
        float_codecs[type_index(type)].encode(weights, rows * columns, blocks);
    else if (type_has_codebook(type))
        codebook_encode(type, &(WeightRows){weights, rows, columns, importance}, blocks);
    else
        block_codecs[type_index(type)].encode(&(WeightRows){weights, rows, columns, importance},
                                              blocks);
}

static void decode(const Type *type, const void *blocks, size_t count, float *weights)
{
    if (type->block_length == 1) {
        float_codecs[type_index(type)].decode(blocks, count, weights);
        return;
    }
    if (type_has_codebook(type)) {
        codebook_decode(type, blocks, count, weights);
        return;
    }
    const BlockCodec *codec = &block_codecs[type_index(type)];
    const uint8_t *block = blocks;
    for (size_t done = 0; done < count; done += type->block_length, block += type->block_bytes)
        codec->decode(block, weights + done);
}

const GgmlKernels PER_ISA(kernels) = {floats_peak, encode, decode};
