/* The encoder of ggml's block types: choose scales (scales.h), round to nearest, pack.
 *
 * It minimizes each block's weighted squared error, sum_i c_i (w_i - decoded_i)^2, where c_i is the
 * column's entry in the importance matrix if there is one. The layouts are ggml's; the search is
 * not. */
#pragma once

#include "quant/ggml/rounding.h"
#include "quant/ggml/scales.h"
#include "quant/ggml/tile.h"

typedef struct {
    const float *weights;
    size_t rows, columns;
    const float *importance; /* NULL, or one for each column */
} WeightRows;

INLINE void encode_tile(const BlockRecipe *recipe, const BlockTile *tile, PackedBlocks *packed)
{
    BlockScales stored;
    choose_scales(recipe, tile, &stored);

    Ints codes[SUPER_BLOCK];
    for (size_t k = 0; k < recipe->length / recipe->sub_length; k++)
        round_to_codes(recipe->grid, sub_block(recipe, tile, k), stored_qparams(&stored, k),
                       codes + k * recipe->sub_length);

    for (size_t i = 0; i < (recipe->bytes + 15) / 16 * 4; i++)
        packed->words[i] = (Words){0};
    recipe->pack(&stored, codes, packed);
}

/* Takes the matrix's blocks from `first` on. Spare lanes at the end get the first blocks again. */
INLINE void prepare_tile(const BlockRecipe *recipe, const WeightRows *matrix, size_t first,
                         BlockTile *tile)
{
    size_t per_row = matrix->columns / recipe->length;
    tile->has_importance = matrix->importance != NULL;
    tile_load_ring(matrix->weights, matrix->rows * per_row, first, recipe->length, tile->weights);
    drop_negligible_weights(recipe, tile);
    if (matrix->importance) {
        tile_load_ring(matrix->importance, per_row, first % per_row, recipe->length, tile->costs);
        costs_from_importance(recipe, tile);
    } else {
        costs_from_weights(recipe, tile);
    }
}

/* Each type inlines this with its own recipe, whose fields then become constants. */
INLINE void encode_blocks(const BlockRecipe *recipe, const WeightRows *matrix, uint8_t *blocks)
{
    size_t total = matrix->rows * (matrix->columns / recipe->length);
    BlockTile tile;
    for (size_t first = 0; first < total; first += LANES) {
        prepare_tile(recipe, matrix, first, &tile);
        PackedBlocks packed;
        encode_tile(recipe, &tile, &packed);
        tile_store(&packed, recipe->bytes, total - first < LANES ? total - first : LANES,
                   blocks + first * recipe->bytes);
    }
}
