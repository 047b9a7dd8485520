/* The one table of number formats: every type that a file can hold or a plan can name. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    /* Encoded and decoded, in order of size. */
    TYPE_IQ2_XXS,
    TYPE_IQ2_XS,
    TYPE_IQ2_S,
    TYPE_Q2_K,
    TYPE_IQ3_XXS,
    TYPE_IQ3_S,
    TYPE_Q3_K,
    TYPE_MXFP4,
    TYPE_IQ4_XS,
    TYPE_NVFP4,
    TYPE_IQ4_NL,
    TYPE_Q4_0,
    TYPE_Q4_K,
    TYPE_Q4_1,
    TYPE_Q5_0,
    TYPE_Q5_K,
    TYPE_Q5_1,
    TYPE_Q6_K,
    TYPE_Q8_0,
    TYPE_F16,
    TYPE_BF16,
    TYPE_F32,
    TYPE_ENCODED_COUNT,
    /* Only decoded. */
    TYPE_F64 = TYPE_ENCODED_COUNT,
    TYPE_F8_E4M3,
    TYPE_F8_E5M2,
    TYPE_Q1_0,
    TYPE_IQ1_S,
    TYPE_TQ1_0,
    TYPE_IQ1_M,
    TYPE_TQ2_0,
    TYPE_Q2_0,
    TYPE_DECODED_COUNT,
    /* Codes whose scales lie apart from them, in order of size; see scheme.h. */
    TYPE_INT2 = TYPE_DECODED_COUNT,
    TYPE_INT3,
    TYPE_W4A4,
    TYPE_INT4,
    TYPE_SCALED_MXFP4, /* these two hold the same numbers as their counterparts among the blocks */
    TYPE_SCALED_NVFP4,
    TYPE_NF4,
    TYPE_FP4,
    TYPE_AFFINE4,
    TYPE_W4A8,
    TYPE_INT6,
    TYPE_W6A8,
    TYPE_FP8,
    TYPE_INT8,
    TYPE_INT8_CONVROT,
    TYPE_AFFINE8,
    TYPE_NAMED_COUNT
    /* The table goes on with the types that are only copied. */
} TypeId;

typedef enum {
    TYPE_KIND_FLOAT,     /* a weight in each element: F16, BF16, F32, F64 */
    TYPE_KIND_QUANTIZED, /* blocks of codes, or narrow floats that need a scale */
    TYPE_KIND_SCALED,    /* codes of some width; a QuantScheme says how they are scaled */
    TYPE_KIND_OTHER      /* integers, booleans and complex numbers: data, not weights */
} TypeKind;

typedef struct {
    const char *name; /* as ggml and safetensors spell it */
    TypeKind kind;
    int gguf_id; /* -1 where GGUF has no such type */
    bool in_safetensors;
    uint32_t block_length; /* weights in a block */
    uint32_t block_bytes;
    float largest; /* the greatest magnitude that the encoder takes */
} Type;

const Type *type_get(TypeId id);
/* The types that have a TypeId again, arranged so that any one format's are in order of size. */
const Type *type_by_size(unsigned place);
/* The position in the table: a TypeId for the types that have one. */
unsigned type_index(const Type *type);

/* Each returns NULL for a type that the table lacks. A name may be in any case, with or without
 * '-' and '_'; only counterparts are told apart by their exact spelling. */
const Type *type_named(const char *name);
const Type *type_from_gguf(uint32_t gguf_id);
const Type *type_from_safetensors(const char *dtype);

/* The narrowest scaled type that holds integers of that width; NULL unless it is 1 to 8 bits. */
const Type *type_of_integers(uint64_t bits);

/* The type whose name differs only in case, which other formats have in its place; or NULL. */
const Type *type_counterpart(const Type *type);

/* Whether codec_encode and codec_decode take it. */
bool type_can_encode(const Type *type);
bool type_can_decode(const Type *type);

/* Whether a plan can give it to a tensor, in one format or another. */
static inline bool type_can_plan(const Type *type)
{
    return type_can_encode(type) || type->kind == TYPE_KIND_SCALED;
}

static inline bool type_is_quantized(const Type *type)
{
    return type->kind == TYPE_KIND_QUANTIZED || type->kind == TYPE_KIND_SCALED;
}

/* Whether rows of this length are whole blocks. */
static inline bool type_fits(const Type *type, uint64_t columns)
{
    return columns % type->block_length == 0;
}

/* `elements` is a multiple of the block length. */
static inline uint64_t type_bytes(const Type *type, uint64_t elements)
{
    return elements / type->block_length * type->block_bytes;
}

/* Without the scales, for a scaled type. */
static inline double type_bits(const Type *type)
{
    return 8.0 * type->block_bytes / type->block_length;
}
