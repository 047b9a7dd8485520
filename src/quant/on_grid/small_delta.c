#include "quant/on_grid/small_delta.h"

#include "quant/codec.h"
#include "quant/matrix/quantized_matrix.h"
#include "quant/on_grid/keep_grid.h"
#include "quant/scaled/rotated/rotated.h"

#include <float.h>
#include <glib.h>
#include <math.h>
#include <string.h>

/* The limit of a small change's squares, over those of the type's typical error. At the limit its
 * deviation is 0.4 of a step, and nine tenths of it survive the nearest codes. */
#define SMALL_LIMIT 2.0

/* Moves are sorted by the float that says what each is worth: 4 classes to a power of two. */
enum { CLASS_SHIFT = 21, CLASSES = 1 << (31 - CLASS_SHIFT) };

/* One weight's step to the next level in its change's direction. */
typedef struct {
    float gain; /* what it adds to (rounded - base) . change */
    uint16_t class, code;
} CodeMove;

static double squared_change(const WeightDelta *change)
{
    double squares = 0;
    for (size_t i = 0; i < change->count; i++) {
        double difference = (double)change->merged[i] - change->base[i];
        squares += difference * difference;
    }
    return squares;
}

static double small_limit(const WeightDelta *change)
{
    double squares = 0;
    for (size_t i = 0; i < change->count; i++)
        squares += (double)change->base[i] * change->base[i];
    return SMALL_LIMIT * change->typical_error * squares;
}

bool delta_is_small(const WeightDelta *change)
{
    return squared_change(change) <= small_limit(change);
}

static WeightDelta part_of(const WeightDelta *change, size_t start, size_t count)
{
    return (WeightDelta){change->base + start, change->merged + start, change->first + start,
                         MIN(count, change->count - start), change->typical_error};
}

/* Weight `i` of the row now decodes to `nearest`, and would decode to `next` with that code. */
static CodeMove weigh_move(const WeightDelta *row, size_t i, float nearest, float next,
                           uint16_t code)
{
    float change = row->merged[i] - row->base[i], error = row->merged[i] - nearest;
    /* The move adds gap * (gap - 2 * ahead) to the squared error. */
    float gap = fabsf(next - nearest), ahead = change > 0 ? error : -error;
    if (change == 0 || !(gap > MIN_SCALE && gap < FLT_MAX))
        return (CodeMove){0};
    float worth = fabsf(change) / MAX(gap - 2 * ahead, gap * 0x1p-10F);
    worth *= 0.25F + position_noise(row->first + i);
    uint32_t bits;
    memcpy(&bits, &worth, sizeof bits);
    return (CodeMove){gap * fabsf(change), (uint16_t)((bits >> CLASS_SHIFT) % CLASSES), code};
}

/* Leaves a gain only to the moves that are to be made. `nearest` is what the row decodes to. */
static void choose_moves(const WeightDelta *row, const float *nearest, CodeMove *moves)
{
    double gains[CLASSES] = {0}, missing = 0;
    for (size_t i = 0; i < row->count; i++) {
        missing += ((double)row->merged[i] - nearest[i]) * (row->merged[i] - row->base[i]);
        gains[moves[i].class] += moves[i].gain;
    }
    /* The classes above `last` all move, and so does a share of that one. */
    size_t last = CLASSES - 1;
    for (; last > 0 && gains[last] < missing; last--)
        missing -= gains[last];
    for (size_t i = 0; i < row->count; i++) {
        bool in_share =
            moves[i].class == last && position_noise(~(row->first + i)) * gains[last] < missing;
        if (moves[i].class <= last && !in_share)
            moves[i].gain = 0;
    }
}

/* `each` has one for each weight. */
static void round_row(const QuantGrid *grid, const WeightDelta *row, const QParams *each,
                      uint8_t *codes)
{
    g_autofree CodeMove *moves = g_new0(CodeMove, row->count);
    g_autofree float *nearest = g_new0(float, row->count);
    for (size_t i = 0; i < row->count; i++) {
        QParams qparams = each[i];
        nearest[i] = qparams.min;
        if (qparams.scale == 0)
            continue;
        int rank = quant_grid_nearest(grid, (row->merged[i] - qparams.min) / qparams.scale);
        nearest[i] += qparams.scale * quant_grid_level(grid, rank);
        codes[i] = quant_grid_code(grid, rank);
        int next = rank + ((row->merged[i] > row->base[i]) == (qparams.scale > 0) ? 1 : -1);
        if (next >= 0 && next < grid->count)
            moves[i] = weigh_move(row, i, nearest[i],
                                  qparams.min + qparams.scale * quant_grid_level(grid, next),
                                  quant_grid_code(grid, next));
    }
    choose_moves(row, nearest, moves);
    for (size_t i = 0; i < row->count; i++)
        if (moves[i].gain > 0)
            codes[i] = (uint8_t)moves[i].code;
}

/* For F16 and BF16, whose magnitudes rise with their bits. `codes` come as the nearest. */
static void round_halves(const Type *type, const WeightDelta *row, uint16_t *codes)
{
    size_t count = row->count;
    g_autofree CodeMove *moves = g_new0(CodeMove, count);
    g_autofree uint16_t *next_codes = g_new0(uint16_t, count);
    g_autofree float *nearest = g_new(float, 2 * count);
    codec_decode(type, codes, count, nearest);
    for (size_t i = 0; i < count; i++) {
        int outwards = (row->merged[i] > row->base[i]) == (nearest[i] > 0) ? 1 : -1;
        next_codes[i] = (uint16_t)(codes[i] + (nearest[i] != 0 ? outwards : 0));
    }
    codec_decode(type, next_codes, count, nearest + count);
    for (size_t i = 0; i < count; i++)
        moves[i] = weigh_move(row, i, nearest[i], nearest[count + i], next_codes[i]);
    choose_moves(row, nearest, moves);
    for (size_t i = 0; i < count; i++)
        if (moves[i].gain > 0)
            codes[i] = moves[i].code;
}

/* A codebook has no next level for one weight. Its encoder is given the change times a gain, which
 * is bisected until as much of the change comes back as went in. */
static void amplify_row(const Type *type, const WeightDelta *row, void *blocks)
{
    enum { BISECTIONS = 7 };
    size_t count = row->count, size = type_bytes(type, count);
    g_autofree float *values = g_new(float, count);
    g_autofree void *tried = g_malloc(size);
    double wanted = squared_change(row), least_error = INFINITY;
    /* At `high`, the change is past SMALL_LIMIT. */
    double low = 1, high = 1.5 * sqrt(small_limit(row) / wanted);
    for (int i = 0; i < BISECTIONS; i++) {
        double gain = sqrt(low * high), survived = 0;
        for (size_t k = 0; k < count; k++) {
            float blurred = (float)gain * (0.5F + position_noise(row->first + k));
            float value = row->base[k] + blurred * (row->merged[k] - row->base[k]);
            values[k] = CLAMP(value, -type->largest, type->largest);
        }
        codec_encode(type, values, 1, count, NULL, tried);
        codec_decode(type, tried, count, values);
        for (size_t k = 0; k < count; k++)
            survived += ((double)values[k] - row->base[k]) * (row->merged[k] - row->base[k]);
        if (fabs(survived - wanted) < least_error) {
            least_error = fabs(survived - wanted);
            memcpy(blocks, tried, size);
        }
        if (survived < wanted)
            low = gain;
        else
            high = gain;
    }
}

static void round_blocks(const Type *type, SharedScales shared, const WeightDelta *row,
                         void *blocks)
{
    QuantizedMatrix matrix = {0};
    quantized_matrix_init(&matrix, type, NULL, shared, 0, 1, row->count);
    quantized_matrix_encode(&matrix, 0, 1, row->base, NULL);
    g_autofree QParams *each = g_new0(QParams, row->count);
    for (size_t group = 0, i = 0; i < row->count; group++)
        for (size_t end = i + matrix.group; i < end; i++)
            each[i] = (QParams){matrix.scales[group], matrix.mins[group]};
    round_row(&matrix.grid, row, each, matrix.codes);
    quantized_matrix_pack(&matrix, blocks);
    quantized_matrix_clear(&matrix);
}

void small_delta_blocks(const Type *type, SharedScales shared, const WeightDelta *change,
                        size_t columns, void *blocks)
{
    for (size_t start = 0; start < change->count; start += columns) {
        WeightDelta row = part_of(change, start, columns);
        if (squared_change(&row) == 0 || !delta_is_small(&row))
            continue;
        void *row_blocks = (char *)blocks + type_bytes(type, start);
        if (type->kind == TYPE_KIND_FLOAT)
            round_halves(type, &row, row_blocks);
        else if (type_has_codebook(type))
            amplify_row(type, &row, row_blocks);
        else
            round_blocks(type, shared, &row, row_blocks);
    }
}

void small_delta_span(const QuantScheme *scheme, const WeightDelta *change, QuantizedSpan *span)
{
    size_t length = keep_groups_unit(scheme, span->columns);
    g_autofree float *scaled_for = g_new(float, change->count);
    for (size_t start = 0; start < change->count; start += length) {
        WeightDelta row = part_of(change, start, length);
        memcpy(scaled_for + start, delta_is_small(&row) ? row.base : row.merged,
               row.count * sizeof(float));
    }
    scheme_encode(scheme, scaled_for, span);

    QuantGrid grid = quant_grid_of_scheme(scheme);
    g_autofree QParams *each = g_new(QParams, length);
    g_autofree float *rotated = g_new(float, scheme->rotated ? 2 * length : 0);
    for (size_t start = 0; start < change->count; start += length) {
        WeightDelta row = part_of(change, start, length);
        if (squared_change(&row) == 0 || !delta_is_small(&row))
            continue;
        if (scheme->rotated) {
            rotated_rotate(row.base, row.count, rotated);
            rotated_rotate(row.merged, row.count, rotated + length);
            row.base = rotated;
            row.merged = rotated + length;
        }
        for (size_t i = 0; i < row.count; i++)
            each[i] = span_qparams(scheme, span, start + i);
        round_row(&grid, &row, each, span->codes + start);
    }
}
