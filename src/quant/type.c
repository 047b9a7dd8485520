#include "quant/type.h"

#include "base/text.h"
#include "quant/ggml/blocks.h"

#include <float.h>
#include <string.h>

#define BF16_MAX 0x1.FEp127F
enum { NOT_IN_GGUF = -1 };

/* Eight codes fill whole bytes. The greatest magnitude depends on the scheme. */
#define SCALED(name, bits)                                                                         \
    {                                                                                              \
        name, TYPE_KIND_SCALED, NOT_IN_GGUF, false, 8, bits, 0                                     \
    }

/* Not every vector has a high level, so only the lowest is sure to be reached. */
#define CODEBOOK(name, gguf_id, Block)                                                             \
    {                                                                                              \
        name, TYPE_KIND_QUANTIZED, gguf_id, false, 256, sizeof(Block), HALF_MAX * 31               \
    }

static const Type types[] = {
    [TYPE_IQ2_XXS] = CODEBOOK("IQ2_XXS", 16, BlockIq2Xxs),
    [TYPE_IQ2_XS] = CODEBOOK("IQ2_XS", 17, BlockIq2Xs),
    [TYPE_IQ2_S] = CODEBOOK("IQ2_S", 22, BlockIq2S),
    [TYPE_IQ3_XXS] = CODEBOOK("IQ3_XXS", 18, BlockIq3Xxs),
    [TYPE_IQ3_S] = CODEBOOK("IQ3_S", 21, BlockIq3S),

    /* `largest` is the greatest half float times the greatest multiple and level of either sign,
     * or what the offset reaches in the types that have one. */
    [TYPE_Q2_K] = {"Q2_K", TYPE_KIND_QUANTIZED, 10, false, 256, sizeof(BlockQ2K), HALF_MAX * 15},
    [TYPE_Q3_K] = {"Q3_K", TYPE_KIND_QUANTIZED, 11, false, 256, sizeof(BlockQ3K),
                   HALF_MAX * 31 * 3},
    [TYPE_IQ4_XS] = {"IQ4_XS", TYPE_KIND_QUANTIZED, 23, false, 256, sizeof(BlockIq4Xs),
                     HALF_MAX * 31 * 113},
    [TYPE_IQ4_NL] = {"IQ4_NL", TYPE_KIND_QUANTIZED, 20, false, 32, sizeof(BlockIq4Nl),
                     HALF_MAX * 113},
    [TYPE_Q4_0] = {"Q4_0", TYPE_KIND_QUANTIZED, 2, false, 32, sizeof(BlockQ40), HALF_MAX * 7},
    [TYPE_Q4_K] = {"Q4_K", TYPE_KIND_QUANTIZED, 12, false, 256, sizeof(BlockQ4K), HALF_MAX * 63},
    [TYPE_Q4_1] = {"Q4_1", TYPE_KIND_QUANTIZED, 3, false, 32, sizeof(BlockQ41), HALF_MAX},
    [TYPE_Q5_0] = {"Q5_0", TYPE_KIND_QUANTIZED, 6, false, 32, sizeof(BlockQ50), HALF_MAX * 15},
    [TYPE_Q5_K] = {"Q5_K", TYPE_KIND_QUANTIZED, 13, false, 256, sizeof(BlockQ5K), HALF_MAX * 63},
    [TYPE_Q5_1] = {"Q5_1", TYPE_KIND_QUANTIZED, 7, false, 32, sizeof(BlockQ51), HALF_MAX},
    [TYPE_Q6_K] = {"Q6_K", TYPE_KIND_QUANTIZED, 14, false, 256, sizeof(BlockQ6K),
                   HALF_MAX * 127 * 31},
    [TYPE_Q8_0] = {"Q8_0", TYPE_KIND_QUANTIZED, 8, false, 32, sizeof(BlockQ80), HALF_MAX * 127},
    [TYPE_MXFP4] = {"MXFP4", TYPE_KIND_QUANTIZED, 39, false, 32, sizeof(BlockMxfp4), 0x1p48F},
    [TYPE_NVFP4] = {"NVFP4", TYPE_KIND_QUANTIZED, 40, false, 64, sizeof(BlockNvfp4), 448 * 6},
    [TYPE_F16] = {"F16", TYPE_KIND_FLOAT, 1, true, 1, 2, HALF_MAX},
    [TYPE_BF16] = {"BF16", TYPE_KIND_FLOAT, 30, true, 1, 2, BF16_MAX},
    [TYPE_F32] = {"F32", TYPE_KIND_FLOAT, 0, true, 1, 4, FLT_MAX},

    [TYPE_F64] = {"F64", TYPE_KIND_FLOAT, 28, true, 1, 8, 0},
    [TYPE_F8_E4M3] = {"F8_E4M3", TYPE_KIND_QUANTIZED, 43, true, 1, 1, 0},
    [TYPE_F8_E5M2] = {"F8_E5M2", TYPE_KIND_QUANTIZED, NOT_IN_GGUF, true, 1, 1, 0},
    [TYPE_Q1_0] = {"Q1_0", TYPE_KIND_QUANTIZED, 41, false, 128, sizeof(BlockQ10), 0},
    [TYPE_IQ1_S] = {"IQ1_S", TYPE_KIND_QUANTIZED, 19, false, 256, sizeof(BlockIq1S), 0},
    [TYPE_TQ1_0] = {"TQ1_0", TYPE_KIND_QUANTIZED, 34, false, 256, sizeof(BlockTq10), 0},
    [TYPE_IQ1_M] = {"IQ1_M", TYPE_KIND_QUANTIZED, 29, false, 256, sizeof(BlockIq1M), 0},
    [TYPE_TQ2_0] = {"TQ2_0", TYPE_KIND_QUANTIZED, 35, false, 256, sizeof(BlockTq20), 0},
    [TYPE_Q2_0] = {"Q2_0", TYPE_KIND_QUANTIZED, 42, false, 64, sizeof(BlockQ20), 0},

    [TYPE_INT2] = SCALED("int2", 2),
    [TYPE_INT3] = SCALED("int3", 3),
    [TYPE_W4A4] = SCALED("w4a4", 4),
    [TYPE_INT4] = SCALED("int4", 4),
    [TYPE_SCALED_MXFP4] = SCALED("mxfp4", 4),
    [TYPE_SCALED_NVFP4] = SCALED("nvfp4", 4),
    [TYPE_NF4] = SCALED("nf4", 4),
    [TYPE_FP4] = SCALED("fp4", 4),
    [TYPE_AFFINE4] = SCALED("affine4", 4),
    [TYPE_W4A8] = SCALED("w4a8", 4),
    [TYPE_INT6] = SCALED("int6", 6),
    [TYPE_W6A8] = SCALED("w6a8", 6),
    [TYPE_FP8] = SCALED("fp8", 8),
    [TYPE_INT8] = SCALED("int8", 8),
    [TYPE_INT8_CONVROT] = SCALED("int8_convrot", 8),
    [TYPE_AFFINE8] = SCALED("affine8", 8),

    /* ggml rounds activations to these two, and cannot multiply by weights in them. */
    {"Q8_1", TYPE_KIND_QUANTIZED, 9, false, 32, 36, 0},
    {"Q8_K", TYPE_KIND_QUANTIZED, 15, false, 256, 292, 0},

    /* Names MLX's layers of that width, which are read but not written. */
    {"int5", TYPE_KIND_QUANTIZED, NOT_IN_GGUF, false, 8, 5, 0},

    {"F8_E8M0", TYPE_KIND_QUANTIZED, NOT_IN_GGUF, true, 1, 1, 0},
    {"F8_E4M3FNUZ", TYPE_KIND_QUANTIZED, NOT_IN_GGUF, true, 1, 1, 0},
    {"F8_E5M2FNUZ", TYPE_KIND_QUANTIZED, NOT_IN_GGUF, true, 1, 1, 0},
    /* A block of a sub-byte dtype is the fewest elements that fill whole bytes. */
    {"F6_E2M3", TYPE_KIND_QUANTIZED, NOT_IN_GGUF, true, 4, 3, 0},
    {"F6_E3M2", TYPE_KIND_QUANTIZED, NOT_IN_GGUF, true, 4, 3, 0},
    {"F4", TYPE_KIND_QUANTIZED, NOT_IN_GGUF, true, 2, 1, 0},

    {"I8", TYPE_KIND_OTHER, 24, true, 1, 1, 0},
    {"I16", TYPE_KIND_OTHER, 25, true, 1, 2, 0},
    {"I32", TYPE_KIND_OTHER, 26, true, 1, 4, 0},
    {"I64", TYPE_KIND_OTHER, 27, true, 1, 8, 0},
    {"U8", TYPE_KIND_OTHER, NOT_IN_GGUF, true, 1, 1, 0},
    {"U16", TYPE_KIND_OTHER, NOT_IN_GGUF, true, 1, 2, 0},
    {"U32", TYPE_KIND_OTHER, NOT_IN_GGUF, true, 1, 4, 0},
    {"U64", TYPE_KIND_OTHER, NOT_IN_GGUF, true, 1, 8, 0},
    {"BOOL", TYPE_KIND_OTHER, NOT_IN_GGUF, true, 1, 1, 0},
    {"C64", TYPE_KIND_OTHER, NOT_IN_GGUF, true, 1, 8, 0},
};

const Type *type_get(TypeId id)
{
    return &types[id];
}

const Type *type_by_size(unsigned place)
{
    return &types[(TYPE_DECODED_COUNT + place) % TYPE_NAMED_COUNT];
}

unsigned type_index(const Type *type)
{
    return (unsigned)(type - types);
}

const Type *type_named(const char *name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++)
        if (strcmp(name, types[i].name) == 0)
            return &types[i];
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++)
        if (text_same_word(name, types[i].name))
            return &types[i];
    return NULL;
}

const Type *type_of_integers(uint64_t bits)
{
    static const TypeId holders[] = {TYPE_INT2, TYPE_INT2, TYPE_INT3, TYPE_INT4,
                                     TYPE_INT6, TYPE_INT6, TYPE_INT8, TYPE_INT8};
    return bits >= 1 && bits <= 8 ? type_get(holders[bits - 1]) : NULL;
}

const Type *type_counterpart(const Type *type)
{
    for (const Type *other = types; other < types + TYPE_NAMED_COUNT; other++)
        if (other != type && g_ascii_strcasecmp(other->name, type->name) == 0)
            return other;
    return NULL;
}

const Type *type_from_gguf(uint32_t gguf_id)
{
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++)
        if (types[i].gguf_id != NOT_IN_GGUF && (uint32_t)types[i].gguf_id == gguf_id)
            return &types[i];
    return NULL;
}

const Type *type_from_safetensors(const char *dtype)
{
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++)
        if (types[i].in_safetensors && strcmp(dtype, types[i].name) == 0)
            return &types[i];
    return NULL;
}

bool type_can_encode(const Type *type)
{
    return type_index(type) < TYPE_ENCODED_COUNT;
}

bool type_can_decode(const Type *type)
{
    return type_index(type) < TYPE_DECODED_COUNT;
}
