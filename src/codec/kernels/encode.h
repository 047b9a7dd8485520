/* The encoder of every block type: choose scales, round, pack. */
#pragma once

#include "codec/kernels/costs.h"
#include "codec/kernels/scales.h"
#include "codec/kernels/tile.h"

typedef struct {
    const float *weights;
    size_t rows, columns;
    const float *importance; /* NULL, or one for each column */
} Matrix;

/* Overwrites `weights` and `costs`, which holds the importance if there is any. */
INLINE void encode_tile(const Recipe *recipe, Floats *weights, Floats *costs, bool has_importance,
                        Packed *packed)
{
    for (size_t i = 0; i < recipe->length; i += recipe->sub_length)
        costs_prepare(weights + i, costs + i, recipe->sub_length, recipe->emphasis, has_importance);

    Scales scales;
    choose_scales(recipe, weights, costs, &scales);

    Ints codes[LARGE_BLOCK];
    for (size_t k = 0; k * recipe->sub_length < recipe->length; k++)
        round_to_codes(recipe->grid, sub_block(recipe, weights, costs, k), stored_line(&scales, k),
                       codes + k * recipe->sub_length);

    recipe->pack(&scales, codes, packed);
}

/* Each type inlines this with its own recipe, whose fields then become constants. */
INLINE void encode_blocks(const Recipe *recipe, const Matrix *matrix, uint8_t *blocks)
{
    size_t per_row = matrix->columns / recipe->length, total = matrix->rows * per_row;
    for (size_t first = 0; first < total; first += LANES) {
        /* Spare lanes at the end encode the first blocks again, and are not stored. */
        Floats weights[LARGE_BLOCK], costs[LARGE_BLOCK];
        tile_load_ring(matrix->weights, total, first, recipe->length, weights);
        if (matrix->importance)
            tile_load_ring(matrix->importance, per_row, first % per_row, recipe->length, costs);

        Packed packed;
        for (size_t i = 0; i < (recipe->bytes + 15) / 16 * 4; i++)
            packed.words[i] = (Words){0};
        encode_tile(recipe, weights, costs, matrix->importance != NULL, &packed);
        tile_store(&packed, recipe->bytes, total - first < LANES ? total - first : LANES,
                   blocks + first * recipe->bytes);
    }
}
