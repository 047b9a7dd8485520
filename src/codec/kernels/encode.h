/* The encoder of every block type: choose scales, round, pack. */
#pragma once

#include "codec/kernels/costs.h"
#include "codec/kernels/scales.h"
#include "codec/kernels/tile.h"

/* Overwrites `weights` and `costs`, which holds the importance if there is any. */
static inline void encode_tile(const Recipe *recipe, Floats *weights, Floats *costs,
                               bool has_importance, Packed *packed)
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

static inline void encode_blocks(const Recipe *recipe, size_t block_bytes, const float *weights,
                                 size_t rows, size_t columns, const float *importance,
                                 uint8_t *blocks)
{
    size_t per_row = columns / recipe->length, total = rows * per_row;
    for (size_t first = 0; first < total; first += LANES) {
        /* Spare lanes at the end encode the first blocks again, and are not stored. */
        Floats tile[LARGE_BLOCK], costs[LARGE_BLOCK];
        tile_load_ring(weights, total, first, recipe->length, tile);
        if (importance)
            tile_load_ring(importance, per_row, first % per_row, recipe->length, costs);

        Packed packed;
        memset(&packed, 0, (block_bytes + 15) / 16 * 16 * LANES);
        encode_tile(recipe, tile, costs, importance != NULL, &packed);
        tile_store(&packed, block_bytes, total - first < LANES ? total - first : LANES,
                   blocks + first * block_bytes);
    }
}
