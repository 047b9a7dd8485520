#include "quant/matrix/quantized_matrix.h"

#include "base/integers.h"
#include "quant/ggml/blocks.h"
#include "quant/matrix/codebook_matrix.h"
#include "quant/on_grid/keep_blocks.h"
#include "quant/scaled/tensor_scale.h"

#include <glib.h>
#include <math.h>

#define UNIT_GROWTH 1.15F

const MatrixKernels *matrix_kernels(const QuantizedMatrix *matrix)
{
    return type_has_codebook(matrix->type) ? &codebook_matrix
                                           : FOR_ISA(matrix_kernels, codec_isa());
}

bool quantized_matrix_supports(const Type *type, const QuantScheme *scheme)
{
    if (type->kind != TYPE_KIND_SCALED)
        return type->kind == TYPE_KIND_QUANTIZED && type_can_encode(type);
    return !scheme->rotated && !scheme->refit_only &&
           (scheme->levels == LEVELS_SYMMETRIC || scheme->levels == LEVELS_ZERO_POINT ||
            scheme->levels == LEVELS_AFFINE || scheme->levels == LEVELS_E2M1);
}

static ScaleLadder ladder_of(const QuantScheme *scheme, SharedScales shared)
{
    if (scheme->levels == LEVELS_E2M1)
        return ladder_of_e2m1(scheme_is_nvfp4(scheme) ? SNAP_E4M3 : SNAP_POWER, shared.scale);
    Snap snap = scheme->scale_type == type_get(TYPE_F16)    ? SNAP_F16
                : scheme->scale_type == type_get(TYPE_BF16) ? SNAP_BF16
                                                            : SNAP_F32;
    float levels = (float)(1U << scheme->bits);
    float lowest = scheme->levels == LEVELS_SYMMETRIC ? -levels / 2 : 0;
    return (ScaleLadder){.lowest = lowest,
                         .highest = lowest + levels - 1,
                         .step_snap = snap,
                         .offset_snap = scheme->levels == LEVELS_SYMMETRIC ? SNAP_ZERO
                                        : scheme->levels == LEVELS_AFFINE  ? snap
                                                                           : SNAP_ZERO_POINT};
}

static void describe_coding(QuantizedMatrix *matrix, SharedScales shared)
{
    const QuantScheme *scheme = matrix->scheme;
    matrix->ladder = ladder_of(scheme, shared);
    matrix->group = scheme->granularity == PER_TENSOR    ? matrix->rows * matrix->columns
                    : scheme->granularity == PER_CHANNEL ? matrix->columns
                                                         : scheme->group;
    matrix->adjustable = scheme->granularity != PER_TENSOR && !scheme->double_quant &&
                         matrix->columns % matrix->group == 0;
}

/* Readers of a coding store a zero point where a lattice has an offset. */
static void take_line(QuantizedMatrix *matrix, size_t group, float scale, float offset)
{
    Snap snap = matrix->ladder.offset_snap;
    matrix->scales[group] = scale;
    matrix->offsets[group] = snap == SNAP_ZERO         ? 0
                             : snap == SNAP_ZERO_POINT ? -offset * scale
                                                       : offset;
}

void quantized_matrix_init(QuantizedMatrix *matrix, const Type *type, const QuantScheme *scheme,
                           SharedScales shared, size_t first_row, size_t rows, size_t columns)
{
    quantized_matrix_clear(matrix);
    *matrix = (QuantizedMatrix){.type = type, .rows = rows, .columns = columns, .adjustable = true};
    size_t count = rows * columns;
    if (type->kind == TYPE_KIND_SCALED) {
        matrix->scheme = scheme;
        describe_coding(matrix, shared);
        matrix->span = span_in_buffer(&matrix->store, scheme, columns, first_row * columns, count);
        matrix->span.shared = shared;
        matrix->codes = matrix->span.codes;
    } else {
        matrix_kernels(matrix)->describe(matrix);
        if (matrix->ladder.step_snap == SNAP_E4M3 && shared.scale != 0)
            matrix->ladder.tensor_scale = shared.scale;
        matrix->codes = matrix->store.memory = g_malloc(count);
    }
    size_t groups = divide_up(count, matrix->group), blocks = divide_up(count, SUPER_BLOCK);
    matrix->scales = g_new0(float, 2 * (groups + blocks));
    matrix->offsets = matrix->scales + groups;
    matrix->d = matrix->offsets + groups;
    matrix->dmin = matrix->d + blocks;
    if (matrix->scheme && scheme->granularity == PER_TENSOR)
        take_line(matrix, 0, shared.scale, shared.offset);
}

void quantized_matrix_clear(QuantizedMatrix *matrix)
{
    span_buffer_clear(&matrix->store);
    g_free(matrix->scales);
    *matrix = (QuantizedMatrix){0};
}

size_t quantized_matrix_row_multiple(const Type *type, const QuantScheme *scheme, size_t columns)
{
    uint64_t span_unit =
        type->kind == TYPE_KIND_SCALED ? scheme_span_unit(scheme, columns) : columns;
    size_t rows = 1;
    while (rows * columns % span_unit != 0)
        rows++;
    return rows;
}

/* The steps of GGUF's NVFP4 include the tensor's scale here, and not in its blocks. */
static bool has_scale_beside(const QuantizedMatrix *matrix)
{
    return matrix->ladder.step_snap == SNAP_E4M3 && matrix->ladder.tensor_scale != 1;
}

static void encode_blocks(QuantizedMatrix *matrix, size_t first_row, size_t rows,
                          const float *weights, const float *importance)
{
    float scale = has_scale_beside(matrix) ? matrix->ladder.tensor_scale : 0;
    size_t count = rows * matrix->columns;
    g_autofree float *room = g_new(float, scale != 0 ? count : 0);
    weights = tensor_scale_remove(scale, weights, count, room);
    matrix_kernels(matrix)->encode(matrix, first_row, rows, weights, importance);
    keep_blocks(matrix, first_row, rows, weights);
    tensor_scale_apply(scale, matrix->scales + first_row * matrix->columns / matrix->group,
                       count / matrix->group);
}

void quantized_matrix_encode(QuantizedMatrix *matrix, size_t first_row, size_t rows,
                             const float *weights, const float *importance)
{
    const QuantScheme *scheme = matrix->scheme;
    if (!scheme) {
        encode_blocks(matrix, first_row, rows, weights, importance);
        return;
    }
    size_t columns = matrix->columns;
    QuantizedSpan part = span_part(&matrix->span, scheme, first_row * columns, rows * columns);
    scheme_encode(scheme, weights, &part);
    size_t first = scheme_scale_count(scheme, columns, first_row * columns);
    for (size_t i = 0; i < scheme_scale_count(scheme, columns, part.count); i++)
        take_line(matrix, first + i, part.scales[i], part.offsets[i]);
}

void quantized_matrix_decode(const QuantizedMatrix *matrix, size_t first_row, size_t rows,
                             float *weights)
{
    matrix_kernels(matrix)->decode(matrix, first_row * matrix->columns, rows * matrix->columns,
                                   weights);
}

void quantized_matrix_add_headroom(QuantizedMatrix *matrix)
{
    size_t count = matrix->rows * matrix->columns / SUPER_BLOCK;
    for (size_t i = 0; matrix->ladder.codebook && i < count; i++) {
        float wanted = fminf(matrix->d[i] * UNIT_GROWTH, HALF_MAX);
        StoredHalf half;
        codec_encode(type_get(TYPE_F16), &wanted, 1, 1, NULL, &half);
        codec_decode(type_get(TYPE_F16), &half, 1, &matrix->d[i]);
    }
}

void quantized_matrix_round_scales(QuantizedMatrix *matrix, size_t first_group, size_t count)
{
    matrix_kernels(matrix)->snap(matrix, first_group, count);
}

void quantized_matrix_pack(const QuantizedMatrix *matrix, void *blocks)
{
    size_t count = has_scale_beside(matrix) ? matrix->rows * matrix->columns / matrix->group : 0;
    g_autofree float *scales = g_new(float, count);
    for (size_t i = 0; i < count; i++)
        scales[i] = matrix->scales[i] / matrix->ladder.tensor_scale;
    QuantizedMatrix stored = *matrix;
    stored.scales = scales ? scales : matrix->scales;
    matrix_kernels(matrix)->pack(&stored, blocks);
}

const QuantizedSpan *quantized_matrix_span(QuantizedMatrix *matrix)
{
    QuantizedSpan *span = &matrix->span;
    bool zero_points = matrix->ladder.offset_snap == SNAP_ZERO_POINT;
    for (size_t i = 0; matrix->adjustable && i < span->count / matrix->group; i++) {
        span->scales[i] = matrix->scales[i];
        span->offsets[i] = zero_points ? fabsf(roundf(matrix->offsets[i] / matrix->scales[i]))
                                       : matrix->offsets[i];
    }
    return span;
}
