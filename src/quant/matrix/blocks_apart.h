/* The block types' encoder in two parts, with a lattice between them. One copy serves every recipe,
 * since little time is spent here. */
#pragma once

#include "quant/ggml/types/recipes.h"
#include "quant/matrix/quantized_matrix.h"

#define RECIPE_ROW(id, name) [id] = &name##_recipe,
static const BlockRecipe *const recipes[TYPE_ENCODED_COUNT] = {EACH_RECIPE(RECIPE_ROW)};

static void describe_blocks(QuantizedMatrix *matrix)
{
    const BlockRecipe *recipe = recipes[type_index(matrix->type)];
    Snap snap = recipe->length == SUPER_BLOCK ? SNAP_MULTIPLE : SNAP_F16;
    bool has_offset = recipe->grid.kind == GRID_OFFSET;
    matrix->group = recipe->sub_length;
    if (recipe->grid.kind == GRID_E2M1) {
        matrix->ladder = ladder_of_e2m1(recipe->scales == STEPS_E4M3 ? SNAP_E4M3 : SNAP_POWER, 1);
        return;
    }
    matrix->ladder =
        (ScaleLadder){.rungs = recipe->grid.kind == GRID_CURVED ? RUNGS_IQ4 : RUNGS_EVEN,
                      .lowest = recipe->grid.lowest,
                      .highest = recipe->grid.highest,
                      .step_snap = snap,
                      .offset_snap = has_offset ? snap : SNAP_ZERO,
                      .lowest_multiple = recipe->lowest_multiple,
                      .highest_multiple = recipe->highest_multiple,
                      .signed_steps = !has_offset};
}

static void keep_tile(QuantizedMatrix *matrix, const BlockRecipe *recipe, const BlockTile *tile,
                      size_t first_block, size_t count)
{
    BlockScales stored;
    choose_scales(recipe, tile, &stored);
    size_t length = recipe->sub_length, groups = recipe->length / length;
    for (size_t k = 0; k < groups; k++) {
        ScaleMins line = stored_line(&stored, k);
        Ints codes[MAX_SUB_LENGTH];
        round_to_codes(recipe->grid, sub_block(recipe, tile, k), line, codes);
        for (size_t lane = 0; lane < count; lane++) {
            size_t group = (first_block + lane) * groups + k;
            matrix->scales[group] = line.scale[lane];
            matrix->offsets[group] = line.min[lane];
            for (size_t i = 0; i < length; i++)
                matrix->codes[group * length + i] = (uint8_t)codes[i][lane];
        }
    }
    for (size_t lane = 0; lane < count && recipe->length == SUPER_BLOCK; lane++) {
        matrix->d[first_block + lane] = stored.d[lane];
        matrix->dmin[first_block + lane] = stored.dmin[lane];
    }
}

static void encode_apart(QuantizedMatrix *matrix, size_t first_row, size_t rows,
                         const float *weights, const float *importance)
{
    const BlockRecipe *recipe = recipes[type_index(matrix->type)];
    WeightRows source = {weights, rows, matrix->columns, importance};
    size_t per_row = matrix->columns / recipe->length, total = rows * per_row;
    BlockTile tile;
    for (size_t first = 0; first < total; first += LANES) {
        prepare_tile(recipe, &source, first, &tile);
        keep_tile(matrix, recipe, &tile, first_row * per_row + first,
                  total - first < LANES ? total - first : LANES);
    }
}

static void take_tile(const QuantizedMatrix *matrix, const BlockRecipe *recipe, size_t first_block,
                      size_t count, BlockScales *stored, Ints *codes)
{
    size_t groups = recipe->length / recipe->sub_length;
    bool large = recipe->length == SUPER_BLOCK;
    for (size_t lane = 0; lane < LANES; lane++) {
        size_t block = first_block + (lane < count ? lane : 0);
        stored->d[lane] = (large ? matrix->d : matrix->scales)[block];
        stored->dmin[lane] = (large ? matrix->dmin : matrix->offsets)[block];
        for (size_t k = 0; k < groups; k++) {
            stored->scale_multiples[k][lane] = matrix->scales[block * groups + k];
            stored->min_multiples[k][lane] = matrix->offsets[block * groups + k];
        }
        for (size_t i = 0; i < recipe->length; i++)
            codes[i][lane] = matrix->codes[block * recipe->length + i];
    }
    for (size_t k = 0; k < groups && recipe->scales == STEPS_HALF; k++) {
        stored->scale_multiples[k] =
            nearest_integer(quotient(stored->scale_multiples[k], stored->d));
        stored->min_multiples[k] =
            nearest_integer(quotient(stored->min_multiples[k], stored->dmin));
    }
}

static void pack_apart(const QuantizedMatrix *matrix, uint8_t *blocks)
{
    const BlockRecipe *recipe = recipes[type_index(matrix->type)];
    size_t total = matrix->rows * matrix->columns / recipe->length;
    BlockScales stored = {.d = {0}};
    Ints codes[SUPER_BLOCK] = {{0}};
    for (size_t first = 0; first < total; first += LANES) {
        size_t count = total - first < LANES ? total - first : LANES;
        take_tile(matrix, recipe, first, count, &stored, codes);
        PackedBlocks packed = {{{0}}};
        recipe->pack(&stored, codes, &packed);
        tile_store(&packed, recipe->bytes, count, blocks + first * recipe->bytes);
    }
}
