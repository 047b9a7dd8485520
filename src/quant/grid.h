/* The values that a type can give to the weights of one group, in one form for GGUF's blocks and
 * the scaled types:
 *
 *     weight = scale * level + min
 *
 * A level's rank is its place among the levels, from the lowest. */
#pragma once

#include "quant/matrix/quantized_matrix.h"

enum { GRID_MAX_LEVELS = 256 };

/* Levels that are not consecutive integers. */
typedef struct {
    float levels[GRID_MAX_LEVELS];  /* by rank */
    uint8_t codes[GRID_MAX_LEVELS]; /* by rank */
    uint8_t ranks[GRID_MAX_LEVELS]; /* by code */
    int count;
    /* Neighbouring levels differ by at least these shares: of the greatest magnitude among all the
     * levels, and of their own. */
    float least_gap, relative_gap;
} LevelTable;

/* The numbers that a scale or a min can be stored as. */
typedef struct {
    float epsilon; /* their spacing from 1 to 2; 0 where they are evenly spaced */
    float least_spacing;
    float lowest, highest;
} Precision;

extern const Precision precision_f16;

typedef enum { MIN_NONE, MIN_ZERO_POINT, MIN_STORED } MinKind;
typedef enum { SIGN_POSITIVE, SIGN_NEGATIVE_IF_NEEDED, SIGN_EITHER } ScaleSign;

typedef struct {
    const LevelTable *table; /* NULL for the consecutive integers from `lowest` */
    int lowest, count;
    int lowest_code;
    MinKind min_kind;
    ScaleSign sign;
    Precision precision; /* of scales and mins, or of their multiples of a unit */
} QuantGrid;

typedef struct {
    float scale, min;
} ScaleMin;

/* For a block type without a codebook. */
QuantGrid quant_grid_of_ladder(const ScaleLadder *ladder);
QuantGrid quant_grid_of_coding(const QuantScheme *scheme);
/* The line of a span's weight number `index`. */
ScaleMin quant_grid_line(const QuantScheme *scheme, const QuantizedSpan *span, size_t index);

/* Ties to even, for magnitudes below 2^51. */
static inline double round_to_integer(double value)
{
    return value + 0x1.8p52 - 0x1.8p52;
}

float precision_round(const Precision *precision, float value);

static inline float quant_grid_level(const QuantGrid *grid, int rank)
{
    return grid->table ? grid->table->levels[rank] : (float)(grid->lowest + rank);
}

static inline uint8_t quant_grid_code(const QuantGrid *grid, int rank)
{
    return grid->table ? grid->table->codes[rank] : (uint8_t)(grid->lowest_code + rank);
}

/* The rank of the level nearest to `position`, which is (weight - min) / scale. */
static inline int quant_grid_nearest(const QuantGrid *grid, float position)
{
    if (!grid->table) {
        float rank = position - (float)grid->lowest, top = (float)(grid->count - 1);
        rank = rank > 0 ? rank : 0;
        return (int)((rank < top ? rank : top) + 0.5F);
    }
    const float *levels = grid->table->levels;
    int below = 0;
    for (int left = grid->count - 1; left > 1; left -= left / 2)
        below += levels[below + left / 2] <= position ? left / 2 : 0;
    return below + (position - levels[below] > levels[below + 1] - position);
}

/* Gives each weight its nearest code, and returns the squared error. */
double quant_grid_round(const QuantGrid *grid, ScaleMin line, const float *weights, size_t count,
                        uint8_t *codes);
/* The squared error of codes that are already chosen. */
double quant_grid_error(const QuantGrid *grid, ScaleMin line, const float *weights, size_t count,
                        const uint8_t *codes);
