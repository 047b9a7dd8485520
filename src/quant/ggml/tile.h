/* Moves blocks between memory, where they follow each other, and lanes, where they lie side by
 * side: vector i holds word i of every block. */
#pragma once

#include "quant/ggml/recipe.h"

/* Reads `length` floats, a multiple of 4, from LANES places that lie `apart` floats apart. */
static inline void tile_load_apart(const float *blocks, size_t apart, size_t length, Floats *tile)
{
    size_t stride = apart * sizeof(float);
    for (size_t i = 0; i < length; i += 4) {
        Words rows[4], columns[4];
        UNROLLED
        for (size_t j = 0; j < 4; j++)
            rows[j] = load_quads(blocks + j * apart + i, 4 * stride);
        transpose_quads(rows, columns);
        UNROLLED
        for (size_t j = 0; j < 4; j++)
            tile[i + j] = (Floats)columns[j];
    }
}

/* Reads LANES consecutive blocks of `length` floats. */
static inline void tile_load(const float *blocks, size_t length, Floats *tile)
{
    tile_load_apart(blocks, length, length, tile);
}

/* Reads blocks `first` onwards from a ring of `total`, going round as often as the lanes need. */
static inline void tile_load_ring(const float *ring, size_t total, size_t first, size_t length,
                                  Floats *tile)
{
    if (first + LANES <= total) {
        tile_load(ring + first * length, length, tile);
        return;
    }
    float gathered[LANES * SUPER_BLOCK];
    for (size_t lane = 0; lane < LANES; lane++) {
        memcpy(gathered + lane * length, ring + first * length, length * sizeof(float));
        first = first + 1 < total ? first + 1 : 0;
    }
    tile_load(gathered, length, tile);
}

/* Writes the blocks of the first `count` lanes. */
INLINE void tile_store(const PackedBlocks *packed, size_t block_bytes, size_t count,
                       uint8_t *blocks)
{
    uint8_t padded[LANES][sizeof(PackedBlocks) / LANES];
    for (size_t i = 0; 4 * i < block_bytes; i += 4) {
        Words rows[4];
        transpose_quads(packed->words + i, rows);
        UNROLLED
        for (size_t j = 0; j < 4; j++)
            store_quads((uint8_t *)padded + j * sizeof padded[0] + 4 * i, 4 * sizeof padded[0],
                        rows[j]);
    }
    for (size_t lane = 0; lane < count; lane++)
        memcpy(blocks + lane * block_bytes, padded[lane], block_bytes);
}
