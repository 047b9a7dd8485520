/* The block types' encoder in two parts, with a lattice between them. One copy serves every recipe,
 * since little time is spent here. */
#pragma once

#include "quant/ggml/types/recipes.h"
#include "quant/matrix/quantized_matrix.h"

#define RECIPE_ROW(id, name) [id] = &name##_recipe,
static const Recipe *const recipes[TYPE_ENCODED_COUNT] = {EACH_RECIPE(RECIPE_ROW)};

static void describe_blocks(Lattice *lattice)
{
    const Recipe *recipe = recipes[type_index(lattice->type)];
    Snap snap = recipe->length == LARGE_BLOCK ? SNAP_MULTIPLE : SNAP_F16;
    bool has_offset = recipe->grid.kind == GRID_OFFSET;
    lattice->group = recipe->sub_length;
    if (recipe->grid.kind == GRID_E2M1) {
        lattice->ladder = ladder_of_e2m1(recipe->steps == STEPS_E4M3 ? SNAP_E4M3 : SNAP_POWER, 1);
        return;
    }
    lattice->ladder = (Ladder){.rungs = recipe->grid.kind == GRID_CURVED ? RUNGS_IQ4 : RUNGS_EVEN,
                               .lowest = recipe->grid.lowest,
                               .highest = recipe->grid.highest,
                               .step_snap = snap,
                               .offset_snap = has_offset ? snap : SNAP_ZERO,
                               .lowest_multiple = recipe->lowest_multiple,
                               .highest_multiple = recipe->highest_multiple,
                               .signed_steps = !has_offset};
}

static void keep_tile(Lattice *lattice, const Recipe *recipe, const Tile *tile, size_t first_block,
                      size_t count)
{
    Scales scales;
    choose_scales(recipe, tile, &scales);
    size_t length = recipe->sub_length, groups = recipe->length / length;
    for (size_t k = 0; k < groups; k++) {
        Line line = stored_line(&scales, k);
        Ints codes[MAX_SUB_LENGTH];
        round_to_codes(recipe->grid, sub_block(recipe, tile, k), line, codes);
        for (size_t lane = 0; lane < count; lane++) {
            size_t group = (first_block + lane) * groups + k;
            lattice->steps[group] = line.step[lane];
            lattice->offsets[group] = line.offset[lane];
            for (size_t i = 0; i < length; i++)
                lattice->codes[group * length + i] = (uint8_t)codes[i][lane];
        }
    }
    for (size_t lane = 0; lane < count && recipe->length == LARGE_BLOCK; lane++) {
        lattice->step_units[first_block + lane] = scales.step_unit[lane];
        lattice->offset_units[first_block + lane] = scales.offset_unit[lane];
    }
}

static void encode_apart(Lattice *lattice, size_t first_row, size_t rows, const float *weights,
                         const float *importance)
{
    const Recipe *recipe = recipes[type_index(lattice->type)];
    Matrix matrix = {weights, rows, lattice->columns, importance};
    size_t per_row = lattice->columns / recipe->length, total = rows * per_row;
    Tile tile;
    for (size_t first = 0; first < total; first += LANES) {
        prepare_tile(recipe, &matrix, first, &tile);
        keep_tile(lattice, recipe, &tile, first_row * per_row + first,
                  total - first < LANES ? total - first : LANES);
    }
}

static void take_tile(const Lattice *lattice, const Recipe *recipe, size_t first_block,
                      size_t count, Scales *scales, Ints *codes)
{
    size_t groups = recipe->length / recipe->sub_length;
    bool large = recipe->length == LARGE_BLOCK;
    for (size_t lane = 0; lane < LANES; lane++) {
        size_t block = first_block + (lane < count ? lane : 0);
        scales->step_unit[lane] = (large ? lattice->step_units : lattice->steps)[block];
        scales->offset_unit[lane] = (large ? lattice->offset_units : lattice->offsets)[block];
        for (size_t k = 0; k < groups; k++) {
            scales->step_multiples[k][lane] = lattice->steps[block * groups + k];
            scales->offset_multiples[k][lane] = lattice->offsets[block * groups + k];
        }
        for (size_t i = 0; i < recipe->length; i++)
            codes[i][lane] = lattice->codes[block * recipe->length + i];
    }
    for (size_t k = 0; k < groups && recipe->steps == STEPS_HALF; k++) {
        scales->step_multiples[k] =
            nearest_integer(quotient(scales->step_multiples[k], scales->step_unit));
        scales->offset_multiples[k] =
            nearest_integer(quotient(scales->offset_multiples[k], scales->offset_unit));
    }
}

static void pack_apart(const Lattice *lattice, uint8_t *blocks)
{
    const Recipe *recipe = recipes[type_index(lattice->type)];
    size_t total = lattice->rows * lattice->columns / recipe->length;
    Scales scales = {.step_unit = {0}};
    Ints codes[LARGE_BLOCK] = {{0}};
    for (size_t first = 0; first < total; first += LANES) {
        size_t count = total - first < LANES ? total - first : LANES;
        take_tile(lattice, recipe, first, count, &scales, codes);
        Packed packed = {{{0}}};
        recipe->pack(&scales, codes, &packed);
        tile_store(&packed, recipe->bytes, count, blocks + first * recipe->bytes);
    }
}
