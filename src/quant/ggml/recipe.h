/* What the shared encoder needs to know of a type, and what it hands to the type's packer.
 *
 * A lane holds one block, so LANES blocks are encoded side by side and no lane ever reads another.
 * A sub-block's peak is its weight of greatest magnitude. */
#pragma once

#include "quant/grid.h"
#include "quant/simd/floats.h"

enum { MAX_SUB_LENGTH = 32, MAX_SUB_BLOCKS = 16 };

typedef struct {
    float least, greatest;
} StartRange;

/* Scales as a block stores them. A small block's multiples are 1. */
typedef struct {
    Floats d, dmin; /* exact half floats */
    Floats scale_multiples[MAX_SUB_BLOCKS], min_multiples[MAX_SUB_BLOCKS];
} BlockScales;

/* A block's bytes, four to a word. */
typedef struct {
    Words words[(sizeof(BlockQ6K) + 15) / 16 * 4];
} PackedBlocks;

typedef struct {
    size_t length, sub_length; /* weights in a block and in a sub-block */
    size_t bytes;
    QuantGrid grid;

    /* The search's starts: where a sub-block's extreme weights land among the levels. */
    const float *peaks;      /* without a min: the weight of greatest magnitude */
    const StartRange *spans; /* with one: the least and the greatest weight */
    size_t start_count;
    size_t plain_start_count; /* without importance, only so many are tried */

    /* Sets bits in a block of zeros. */
    void (*pack)(const BlockScales *stored, const Ints *codes, PackedBlocks *block);
} BlockRecipe;

/* MXFP4 and NVFP4. BlockScales has each of their scales as a multiple of d = 1. */
INLINE bool has_byte_scales(const BlockRecipe *recipe)
{
    return recipe->grid.scale == STORED_POWER || recipe->grid.scale == STORED_E4M3;
}

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

/* LANES blocks, ready for the search. */
typedef struct {
    Floats weights[SUPER_BLOCK];
    Floats costs[SUPER_BLOCK];     /* comparable within a sub-block */
    Floats shares[MAX_SUB_BLOCKS]; /* with importance: makes them comparable in the block */
    bool has_importance;
} BlockTile;

/* The same sub-block of each lane's block. */
typedef struct {
    const Floats *weights;
    const Floats *costs; /* of each weight's squared error; positive */
    size_t length;
    size_t start_count; /* how many starts its search tries */
} SubBlock;

typedef struct {
    Floats scale, min;
} LaneQParams;

INLINE SubBlock sub_block(const BlockRecipe *recipe, const BlockTile *tile, size_t k)
{
    size_t first = k * recipe->sub_length;
    return (SubBlock){tile->weights + first, tile->costs + first, recipe->sub_length,
                      tile->has_importance ? recipe->start_count : recipe->plain_start_count};
}

INLINE LaneQParams stored_qparams(const BlockScales *stored, size_t k)
{
    return (LaneQParams){stored->d * stored->scale_multiples[k],
                         stored->dmin * stored->min_multiples[k]};
}
