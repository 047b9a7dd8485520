/* The kernels of a QuantizedMatrix without a codebook.
 *
 * The block types' encoder is here in two halves, one that chooses scales and codes and one that
 * packs them. One copy serves every recipe, since little time is spent here. */
#include "quant/matrix/matrix_kernels.h"

#include "quant/ggml/types/recipes.h"
#include "quant/matrix/gptq_group.h"
#include "quant/matrix/quantized_matrix.h"

#define RECIPE_ROW(id, name) [id] = &name##_recipe,
static const BlockRecipe *const recipes[TYPE_ENCODED_COUNT] = {EACH_RECIPE(RECIPE_ROW)};

static void describe_blocks(QuantizedMatrix *matrix)
{
    const BlockRecipe *recipe = recipes[type_index(matrix->type)];
    matrix->group = recipe->sub_length;
    matrix->grid = quant_grid_complete(recipe->grid);
}

static void keep_tile(QuantizedMatrix *matrix, const BlockRecipe *recipe, const BlockTile *tile,
                      size_t first_block, size_t count)
{
    BlockScales stored;
    choose_scales(recipe, tile, &stored);
    size_t length = recipe->sub_length, groups = recipe->length / length;
    for (size_t k = 0; k < groups; k++) {
        LaneQParams qparams = stored_qparams(&stored, k);
        Ints codes[MAX_SUB_LENGTH];
        round_to_codes(recipe->grid, sub_block(recipe, tile, k), qparams, codes);
        for (size_t lane = 0; lane < count; lane++) {
            size_t group = (first_block + lane) * groups + k;
            matrix->scales[group] = qparams.scale[lane];
            matrix->mins[group] = qparams.min[lane];
            for (size_t i = 0; i < length; i++)
                matrix->codes[group * length + i] = (uint8_t)codes[i][lane];
        }
    }
    for (size_t lane = 0; lane < count && recipe->length == SUPER_BLOCK; lane++) {
        matrix->d[first_block + lane] = stored.d[lane];
        matrix->dmin[first_block + lane] = stored.dmin[lane];
    }
}

static void encode_unpacked(QuantizedMatrix *matrix, size_t first_row, size_t rows,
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
    bool is_super = recipe->length == SUPER_BLOCK;
    for (size_t lane = 0; lane < LANES; lane++) {
        size_t block = first_block + (lane < count ? lane : 0);
        stored->d[lane] = (is_super ? matrix->d : matrix->scales)[block];
        stored->dmin[lane] = (is_super ? matrix->dmin : matrix->mins)[block];
        for (size_t k = 0; k < groups; k++) {
            stored->scale_multiples[k][lane] = matrix->scales[block * groups + k];
            stored->min_multiples[k][lane] = matrix->mins[block * groups + k];
        }
        for (size_t i = 0; i < recipe->length; i++)
            codes[i][lane] = matrix->codes[block * recipe->length + i];
    }
    for (size_t k = 0; k < groups && !has_byte_scales(recipe); k++) {
        stored->scale_multiples[k] =
            nearest_integer(quotient(stored->scale_multiples[k], stored->d));
        stored->min_multiples[k] =
            nearest_integer(quotient(stored->min_multiples[k], stored->dmin));
    }
}

static void pack_blocks(const QuantizedMatrix *matrix, uint8_t *blocks)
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

static void round_group_scales(QuantizedMatrix *matrix, size_t first_group, size_t count)
{
    for (size_t first = first_group, end = first + count; first < end; first += LANES) {
        size_t some = end - first < LANES ? end - first : LANES;
        LaneQParams qparams = {splat(1), splat(0)}, units = qparams;
        for (size_t lane = 0; lane < some; lane++) {
            size_t block = (first + lane) * matrix->group / SUPER_BLOCK;
            qparams.scale[lane] = matrix->scales[first + lane];
            qparams.min[lane] = matrix->mins[first + lane];
            units.scale[lane] = matrix->d[block];
            units.min[lane] = matrix->dmin[block];
        }
        qparams.scale = round_scale(&matrix->grid, qparams.scale, units.scale);
        qparams.min = round_min(&matrix->grid, qparams.min, qparams.scale, units.min);
        memcpy(matrix->scales + first, &qparams.scale, some * sizeof(float));
        memcpy(matrix->mins + first, &qparams.min, some * sizeof(float));
    }
}

/* `table` is NULL for the integers from `lowest`. A matrix's codes are ranks. */
INLINE Floats levels_of(const float *table, float lowest, Ints codes)
{
    return table ? look_up(table, codes) : to_floats(codes) + lowest;
}

static void decode_matrix(const QuantizedMatrix *matrix, size_t first, size_t count, float *weights)
{
    const float *table = matrix->grid.table ? matrix->grid.table->levels : NULL;
    const uint8_t *codes = matrix->codes + first;
    float lowest = matrix->grid.lowest;
    for (size_t group = first / matrix->group, done = 0; done < count; group++) {
        float scale = matrix->scales[group], min = matrix->mins[group];
        size_t end = (group + 1) * matrix->group - first;
        end = end < count ? end : count;
        for (; done + LANES <= end; done += LANES) {
            Floats levels = levels_of(table, lowest, load_bytes(codes + done, LANES));
            store_floats(weights + done, scale * levels + min);
        }
        if (done < end) {
            Floats levels = levels_of(table, lowest, load_bytes(codes + done, end - done));
            store_lanes(weights + done, end - done, scale * levels + min);
        }
        done = end;
    }
}

const MatrixKernels PER_ISA(matrix_kernels) = {describe_blocks,    encode_unpacked, pack_blocks,
                                               round_group_scales, search_strip,    round_strip,
                                               decode_matrix};
