/* The values that a type can give to the weights of one group, in one form for GGUF's blocks and
 * the scaled types:
 *
 *     weight = scale * level(code) + min
 *
 * A QuantGrid says which levels there are, and which scales and mins can be stored. The block
 * encoder, GPTQ, QAT and the search for weights that are already quantized all work from it.
 * A level's rank is its place among the levels, from the lowest. */
#pragma once

#include "quant/ggml/codebook/codebook.h"
#include "quant/scheme.h"

#include <math.h>

/* The levels: consecutive integers, or those of a table. */
typedef enum {
    GRID_INTEGERS,
    GRID_IQ4,
    GRID_E2M1,
    GRID_E4M3,
    GRID_NF4,
    GRID_FP4,
    GRID_W4A8
} GridKind;

static const float iq4_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                     1,    13,   25,  38,  53,  69,  89,  113};

/* How a scale or a min is stored. */
typedef enum {
    STORED_NONE, /* a min that is always 0 */
    STORED_F16,
    STORED_BF16,
    STORED_F32,
    STORED_POWER,      /* of two: E8M0 */
    STORED_E4M3,       /* times the tensor's scale */
    STORED_MULTIPLE,   /* an integer times its super-block's d or dmin, which is F16 */
    STORED_ZERO_POINT, /* min = -zero point * scale */
    STORED_BYTE        /* double quantization; see QuantizedSpan */
} ScaleStorage;

enum { GRID_MAX_LEVELS = 256 };

/* Levels that are not consecutive integers, sorted. */
typedef struct {
    float levels[GRID_MAX_LEVELS];  /* by rank */
    uint8_t codes[GRID_MAX_LEVELS]; /* by rank */
    uint8_t ranks[GRID_MAX_LEVELS]; /* by code */
    int count;
    /* Neighbouring levels differ by at least these shares: of the greatest magnitude among all the
     * levels, and of their own. */
    float least_gap, relative_gap;
} LevelTable;

/* The numbers that a ScaleStorage has, for rounding one at a time. */
typedef struct {
    float epsilon; /* their spacing from 1 to 2; 0 where they are evenly spaced */
    float least_spacing;
    float lowest, highest;
} Precision;

extern const Precision precisions[STORED_BYTE + 1];

typedef enum { SIGN_POSITIVE, SIGN_NEGATIVE_IF_NEEDED, SIGN_EITHER } ScaleSign;

typedef struct {
    GridKind kind;
    float lowest, highest; /* levels */
    ScaleStorage scale, min;
    ScaleSign sign;
    float lowest_multiple, highest_multiple; /* under STORED_MULTIPLE */
    int lowest_code;                         /* of integers: 1 where code 0 is not used */
    const Codebook *codebook; /* NULL, or it gives the levels and multiples instead */

    /* quant_grid_complete sets the rest. */
    float tensor_scale;      /* under STORED_E4M3; 1 until the caller knows it */
    const LevelTable *table; /* NULL for integers */
    int count;               /* of levels */
    Precision precision;     /* of scales and mins, or of their multiples */
} QuantGrid;

/* One group's quantization parameters. */
typedef struct {
    float scale, min;
} QParams;

QuantGrid quant_grid_complete(QuantGrid grid);
QuantGrid quant_grid_of_scheme(const QuantScheme *scheme);
/* How a scheme stores its scales, before any double quantization. */
ScaleStorage scheme_scale_storage(const QuantScheme *scheme);
/* Those of a span's weight number `index`. */
QParams span_qparams(const QuantScheme *scheme, const QuantizedSpan *span, size_t index);

/* Whether the min is a number of its own, and not 0 or a zero point. */
static inline bool quant_grid_has_free_min(const QuantGrid *grid)
{
    return grid->min != STORED_NONE && grid->min != STORED_ZERO_POINT;
}

/* What a QuantizedSpan has for the min: itself, or the zero point. */
static inline float quant_grid_offset(const QuantGrid *grid, QParams qparams)
{
    return grid->min == STORED_ZERO_POINT ? fabsf(roundf(qparams.min / qparams.scale))
                                          : qparams.min;
}

/* Ties to even, for magnitudes below 2^51. */
static inline double round_to_integer(double value)
{
    return value + 0x1.8p52 - 0x1.8p52;
}

float precision_round(const Precision *precision, float value);

static inline float quant_grid_level(const QuantGrid *grid, int rank)
{
    return grid->table ? grid->table->levels[rank] : grid->lowest + (float)rank;
}

static inline uint8_t quant_grid_code(const QuantGrid *grid, int rank)
{
    return grid->table ? grid->table->codes[rank] : (uint8_t)(grid->lowest_code + rank);
}

/* The rank of the level nearest to `position`, which is (weight - min) / scale. */
static inline int quant_grid_nearest(const QuantGrid *grid, float position)
{
    if (!grid->table) {
        float rank = position - grid->lowest, top = (float)(grid->count - 1);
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
double quant_grid_round(const QuantGrid *grid, QParams qparams, const float *weights, size_t count,
                        uint8_t *codes);
/* The squared error of codes that are already chosen. */
double quant_grid_error(const QuantGrid *grid, QParams qparams, const float *weights, size_t count,
                        const uint8_t *codes);
