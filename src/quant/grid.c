#include "quant/grid.h"

#include "base/integers.h"
#include "quant/codec.h"
#include "quant/scaled/rotated/rotated.h"
#include "quant/simd/e2m1.h"

#include <float.h>
#include <glib.h>
#include <pthread.h>
#include <string.h>

const Precision precisions[STORED_BYTE + 1] = {
    [STORED_F16] = {0x1p-10F, 0x1p-24F, -HALF_MAX, HALF_MAX},
    [STORED_BF16] = {0x1p-7F, MIN_SCALE, -FLT_MAX, FLT_MAX},
    [STORED_F32] = {0x1p-23F, MIN_SCALE, -FLT_MAX, FLT_MAX},
    [STORED_POWER] = {1, MIN_SCALE, MIN_SCALE, 0x1p60F},
    [STORED_E4M3] = {0x1p-3F, 0x1p-9F, 0x1p-9F, 448},
};

static LevelTable tables[GRID_W4A8 + 1];

/* Of two codes for one level the first is taken, and none for NaN. */
static void fill_table(LevelTable *table, const float *level_of_code, int codes)
{
    for (float last = -INFINITY;; table->count++) {
        int next = -1;
        for (int code = 0; code < codes; code++)
            if (level_of_code[code] > last &&
                (next < 0 || level_of_code[code] < level_of_code[next]))
                next = code;
        if (next < 0)
            break;
        last = level_of_code[next];
        table->levels[table->count] = last;
        table->codes[table->count] = (uint8_t)next;
        for (int code = 0; code < codes; code++)
            if (level_of_code[code] == last)
                table->ranks[code] = (uint8_t)table->count;
    }
    const float *levels = table->levels;
    float peak = MAX(-levels[0], levels[table->count - 1]);
    table->least_gap = table->relative_gap = 1;
    for (int rank = 1; rank < table->count; rank++) {
        float gap = levels[rank] - levels[rank - 1], size = MAX(-levels[rank - 1], levels[rank]);
        table->least_gap = MIN(table->least_gap, gap / peak);
        table->relative_gap = MIN(table->relative_gap, gap / size);
    }
}

static void fill_tables(void)
{
    uint8_t codes[GRID_MAX_LEVELS];
    float e4m3_levels[GRID_MAX_LEVELS];
    for (int code = 0; code < GRID_MAX_LEVELS; code++)
        codes[code] = (uint8_t)code;
    codec_decode(type_get(TYPE_F8_E4M3), codes, GRID_MAX_LEVELS, e4m3_levels);
    fill_table(&tables[GRID_IQ4], iq4_levels, 16);
    fill_table(&tables[GRID_E2M1], e2m1_levels, 15);
    fill_table(&tables[GRID_E4M3], e4m3_levels, GRID_MAX_LEVELS);
    fill_table(&tables[GRID_NF4], bnb_levels(LEVELS_NF4), 16);
    fill_table(&tables[GRID_FP4], bnb_levels(LEVELS_FP4), 16);
    fill_table(&tables[GRID_W4A8], rotated_codebook, ROTATED_CODEBOOK_LENGTH);
}

QuantGrid quant_grid_complete(QuantGrid grid)
{
    grid.tensor_scale = 1;
    grid.precision = precisions[grid.scale];
    if (grid.scale == STORED_MULTIPLE)
        grid.precision = (Precision){0, 1, grid.lowest_multiple, grid.highest_multiple};
    grid.count = (int)(grid.highest - grid.lowest) + 1;
    if (grid.kind == GRID_INTEGERS)
        return grid;

    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_tables);
    grid.table = &tables[grid.kind];
    grid.count = grid.table->count;
    grid.lowest = grid.table->levels[0];
    grid.highest = grid.table->levels[grid.count - 1];
    return grid;
}

ScaleStorage scheme_scale_storage(const QuantScheme *scheme)
{
    if (scheme->levels == LEVELS_E2M1)
        return scheme_is_nvfp4(scheme) ? STORED_E4M3 : STORED_POWER;
    if (scheme->scale_type == type_get(TYPE_F16))
        return STORED_F16;
    return scheme->scale_type == type_get(TYPE_BF16) ? STORED_BF16 : STORED_F32;
}

QuantGrid quant_grid_of_scheme(const QuantScheme *scheme)
{
    static const GridKind kinds[LEVELS_TWO_LEVEL + 1] = {[LEVELS_NF4] = GRID_NF4,
                                                         [LEVELS_FP4] = GRID_FP4,
                                                         [LEVELS_FP8] = GRID_E4M3,
                                                         [LEVELS_E2M1] = GRID_E2M1};
    QuantGrid grid = {kinds[scheme->levels], .scale = scheme_scale_storage(scheme)};
    int count = 1 << scheme->bits, middle = count / 2;
    if (scheme->levels == LEVELS_TWO_LEVEL && scheme->bits == 4) {
        grid.kind = GRID_W4A8;
    } else if (scheme->levels == LEVELS_ZERO_POINT || scheme->levels == LEVELS_AFFINE) {
        grid.highest = (float)(count - 1);
        grid.min = scheme->levels == LEVELS_AFFINE ? grid.scale : STORED_ZERO_POINT;
    } else if (grid.kind == GRID_INTEGERS) {
        /* The kernels of ComfyUI and of LLM.int8() are not known to take the lowest code. */
        grid.lowest_code =
            scheme->rotated || scheme->refit_only || scheme->levels == LEVELS_LLM_INT8;
        grid.lowest = (float)(grid.lowest_code - middle);
        grid.highest = (float)(middle - 1);
        /* Half of Q4_0's blocks have levels from -7 to 8, which need a negative scale here.
         * Engines that only decode the weights take one. */
        bool only_decoded = !scheme->dynamic_activations && !scheme->static_activations;
        if (grid.lowest_code == 0 && scheme->granularity == PER_GROUP && only_decoded)
            grid.sign = SIGN_NEGATIVE_IF_NEEDED;
    }
    return quant_grid_complete(grid);
}

QParams span_qparams(const QuantScheme *scheme, const QuantizedSpan *span, size_t index)
{
    size_t row = index / span->columns;
    QParams qparams = {span->shared.scale, span->shared.offset};
    if (scheme->granularity != PER_TENSOR) {
        size_t group = scheme->granularity == PER_CHANNEL ? row : index / scheme->group;
        if (scheme->granularity == PER_TILE)
            group = row / scheme->group * divide_up(span->columns, scheme->group) +
                    index % span->columns / scheme->group;
        qparams = (QParams){span->scales[group], span->offsets[group]};
    }
    switch (scheme->levels) {
    case LEVELS_AFFINE:
        return qparams;
    case LEVELS_ZERO_POINT:
        return (QParams){qparams.scale, -qparams.min * qparams.scale};
    case LEVELS_LLM_INT8:
        return (QParams){qparams.scale / INT8_MAX, 0};
    case LEVELS_TWO_LEVEL:
        return (QParams){qparams.scale * span->row_scales[row], 0};
    default:
        return (QParams){qparams.scale, 0};
    }
}

float precision_round(const Precision *precision, float value)
{
    uint32_t bits;
    float power;
    value = CLAMP(value, precision->lowest, precision->highest);
    memcpy(&bits, &value, sizeof bits);
    bits &= 0x7F800000;
    memcpy(&power, &bits, sizeof power);
    /* The last bit of the sum is worth the spacing. */
    double is_super = 0x1.8p52 * MAX(power * precision->epsilon, precision->least_spacing);
    return (float)(value + is_super - is_super);
}

double quant_grid_round(const QuantGrid *grid, QParams qparams, const float *weights, size_t count,
                        uint8_t *restrict codes)
{
    float inverse = qparams.scale != 0 ? 1 / qparams.scale : 0;
    double squares = 0;
    for (size_t i = 0; i < count; i++) {
        int rank = quant_grid_nearest(grid, (weights[i] - qparams.min) * inverse);
        double error = qparams.scale * quant_grid_level(grid, rank) + qparams.min - weights[i];
        squares += error * error;
        codes[i] = quant_grid_code(grid, rank);
    }
    return squares;
}

double quant_grid_error(const QuantGrid *grid, QParams qparams, const float *weights, size_t count,
                        const uint8_t *codes)
{
    double squares = 0;
    for (size_t i = 0; i < count; i++) {
        int rank = grid->table ? grid->table->ranks[codes[i]] : codes[i] - grid->lowest_code;
        double error = qparams.scale * quant_grid_level(grid, rank) + qparams.min - weights[i];
        squares += error * error;
    }
    return squares;
}
