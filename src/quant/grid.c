#include "quant/grid.h"

#include "base/integers.h"
#include "quant/codec.h"
#include "quant/ggml/blocks.h"
#include "quant/scaled/rotated/rotated.h"

#include <float.h>
#include <glib.h>
#include <math.h>
#include <pthread.h>
#include <string.h>

const Precision precision_f16 = {0x1p-10F, 0x1p-24F, -HALF_MAX, HALF_MAX};
static const Precision precision_bf16 = {0x1p-7F, MIN_SCALE, -FLT_MAX, FLT_MAX};
static const Precision precision_f32 = {0x1p-23F, MIN_SCALE, -FLT_MAX, FLT_MAX};
static const Precision precision_e4m3 = {0x1p-3F, 0x1p-9F, 0x1p-9F, 448};
static const Precision precision_e8m0 = {1, MIN_SCALE, MIN_SCALE, 0x1p60F};

static struct {
    LevelTable iq4, e2m1, nf4, fp4, e4m3, w4a8;
} tables;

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

/* The levels come from the decoders, so that each is written down once. */
static void fill_tables(void)
{
    uint8_t codes[GRID_MAX_LEVELS];
    float levels[GRID_MAX_LEVELS], one = 1, zero = 0;
    for (int code = 0; code < GRID_MAX_LEVELS; code++)
        codes[code] = (uint8_t)code;
    QuantizedMatrix row = {.type = type_get(TYPE_IQ4_NL),
                           .ladder.rungs = RUNGS_IQ4,
                           .rows = 1,
                           .columns = 16,
                           .group = 16,
                           .codes = codes,
                           .scales = &one,
                           .offsets = &zero};
    quantized_matrix_decode(&row, 0, 1, levels);
    fill_table(&tables.iq4, levels, 16);
    row.ladder.rungs = RUNGS_E2M1;
    quantized_matrix_decode(&row, 0, 1, levels);
    fill_table(&tables.e2m1, levels, 15);
    codec_decode(type_get(TYPE_F8_E4M3), codes, GRID_MAX_LEVELS, levels);
    fill_table(&tables.e4m3, levels, GRID_MAX_LEVELS);
    fill_table(&tables.nf4, bnb_levels(LEVELS_NF4), 16);
    fill_table(&tables.fp4, bnb_levels(LEVELS_FP4), 16);
    fill_table(&tables.w4a8, rotated_codebook, ROTATED_CODEBOOK_LENGTH);
}

static QuantGrid grid_of_table(const LevelTable *table, Precision precision)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_tables);
    return (QuantGrid){.table = table, .count = table->count, .precision = precision};
}

QuantGrid quant_grid_of_ladder(const ScaleLadder *ladder)
{
    if (ladder->rungs == RUNGS_E2M1)
        return grid_of_table(&tables.e2m1,
                             ladder->step_snap == SNAP_E4M3 ? precision_e4m3 : precision_e8m0);
    Precision multiples = {0, 1, ladder->lowest_multiple, ladder->highest_multiple};
    QuantGrid grid = {.lowest = (int)ladder->lowest,
                      .count = (int)(ladder->highest - ladder->lowest) + 1,
                      .precision = ladder->step_snap == SNAP_MULTIPLE ? multiples : precision_f16};
    if (ladder->rungs == RUNGS_IQ4)
        grid = grid_of_table(&tables.iq4, grid.precision);
    grid.min_kind = ladder->offset_snap == SNAP_ZERO ? MIN_NONE : MIN_STORED;
    grid.sign = ladder->signed_steps ? SIGN_EITHER : SIGN_POSITIVE;
    return grid;
}

static Precision precision_of(const Type *type)
{
    if (type == type_get(TYPE_F16))
        return precision_f16;
    return type == type_get(TYPE_BF16) ? precision_bf16 : precision_f32;
}

QuantGrid quant_grid_of_coding(const QuantScheme *scheme)
{
    QuantGrid grid = {.count = 1 << scheme->bits, .precision = precision_of(scheme->scale_type)};
    switch (scheme->levels) {
    case LEVELS_NF4:
        return grid_of_table(&tables.nf4, grid.precision);
    case LEVELS_FP4:
        return grid_of_table(&tables.fp4, grid.precision);
    case LEVELS_FP8:
        return grid_of_table(&tables.e4m3, grid.precision);
    case LEVELS_E2M1:
        return grid_of_table(&tables.e2m1,
                             scheme_is_nvfp4(scheme) ? precision_e4m3 : precision_e8m0);
    case LEVELS_ZERO_POINT:
        grid.min_kind = MIN_ZERO_POINT;
        return grid;
    case LEVELS_AFFINE:
        grid.min_kind = MIN_STORED;
        return grid;
    case LEVELS_TWO_LEVEL:
        if (scheme->bits == 4)
            return grid_of_table(&tables.w4a8, grid.precision);
        break;
    case LEVELS_SYMMETRIC:
    case LEVELS_LLM_INT8:
        break;
    }
    /* The kernels of ComfyUI and of LLM.int8() are not known to take the lowest code. */
    grid.lowest_code = scheme->rotated || scheme->refit_only || scheme->levels == LEVELS_LLM_INT8;
    grid.lowest = grid.lowest_code - grid.count / 2;
    grid.count -= grid.lowest_code;
    /* Half of Q4_0's blocks have levels from -7 to 8. Readers that only decode take any scale. */
    bool only_decoded = !scheme->dynamic_activations && !scheme->static_activations;
    if (grid.lowest_code == 0 && scheme->granularity == PER_GROUP && only_decoded)
        grid.sign = SIGN_NEGATIVE_IF_NEEDED;
    return grid;
}

ScaleMin quant_grid_line(const QuantScheme *scheme, const QuantizedSpan *span, size_t index)
{
    size_t row = index / span->columns;
    ScaleMin line = {span->shared.scale, span->shared.offset};
    if (scheme->granularity != PER_TENSOR) {
        size_t group = scheme->granularity == PER_CHANNEL ? row : index / scheme->group;
        if (scheme->granularity == PER_TILE)
            group = row / scheme->group * divide_up(span->columns, scheme->group) +
                    index % span->columns / scheme->group;
        line = (ScaleMin){span->scales[group], span->offsets[group]};
    }
    switch (scheme->levels) {
    case LEVELS_AFFINE:
        return line;
    case LEVELS_ZERO_POINT:
        return (ScaleMin){line.scale, -line.min * line.scale};
    case LEVELS_LLM_INT8:
        return (ScaleMin){line.scale / INT8_MAX, 0};
    case LEVELS_TWO_LEVEL:
        return (ScaleMin){line.scale * span->row_scales[row], 0};
    default:
        return (ScaleMin){line.scale, 0};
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
    double large = 0x1.8p52 * MAX(power * precision->epsilon, precision->least_spacing);
    return (float)(value + large - large);
}

double quant_grid_round(const QuantGrid *grid, ScaleMin line, const float *weights, size_t count,
                        uint8_t *restrict codes)
{
    float inverse = line.scale != 0 ? 1 / line.scale : 0;
    double squares = 0;
    for (size_t i = 0; i < count; i++) {
        int rank = quant_grid_nearest(grid, (weights[i] - line.min) * inverse);
        double error = line.scale * quant_grid_level(grid, rank) + line.min - weights[i];
        squares += error * error;
        codes[i] = quant_grid_code(grid, rank);
    }
    return squares;
}

double quant_grid_error(const QuantGrid *grid, ScaleMin line, const float *weights, size_t count,
                        const uint8_t *codes)
{
    double squares = 0;
    for (size_t i = 0; i < count; i++) {
        int rank = grid->table ? grid->table->ranks[codes[i]] : codes[i] - grid->lowest_code;
        double error = line.scale * quant_grid_level(grid, rank) + line.min - weights[i];
        squares += error * error;
    }
    return squares;
}
