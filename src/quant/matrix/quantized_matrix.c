#include "quant/matrix/quantized_matrix.h"

#include "base/integers.h"
#include "quant/ggml/blocks.h"
#include "quant/matrix/matrix_kernels.h"
#include "quant/on_grid/keep_grid.h"
#include "quant/scaled/tensor_scale.h"

#include <glib.h>
#include <math.h>

#define D_GROWTH 1.15F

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

/* A QuantizedSpan may have a zero point as the min, where a QuantizedMatrix has a min. */
static void set_qparams(QuantizedMatrix *matrix, size_t group, float scale, float offset)
{
    matrix->scales[group] = scale;
    if (matrix->grid.min == STORED_ZERO_POINT)
        matrix->mins[group] = -offset * scale;
    else
        matrix->mins[group] = matrix->grid.min == STORED_NONE ? 0 : offset;
}

void quantized_matrix_init(QuantizedMatrix *matrix, const Type *type, const QuantScheme *scheme,
                           SharedScales shared, size_t first_row, size_t rows, size_t columns)
{
    quantized_matrix_clear(matrix);
    *matrix = (QuantizedMatrix){.type = type, .rows = rows, .columns = columns, .adjustable = true};
    size_t count = rows * columns;
    if (type->kind == TYPE_KIND_SCALED) {
        matrix->scheme = scheme;
        matrix->grid = quant_grid_of_scheme(scheme);
        matrix->grid.tensor_scale = shared.scale;
        matrix->group = scheme_group_length(scheme, columns, count);
        matrix->adjustable = scheme->granularity != PER_TENSOR && !scheme->double_quant &&
                             columns % matrix->group == 0;
        matrix->span = span_in_buffer(&matrix->store, scheme, columns, first_row * columns, count);
        matrix->span.shared = shared;
        matrix->codes = matrix->span.codes;
    } else {
        matrix_kernels(matrix)->describe(matrix);
        if (matrix->grid.scale == STORED_E4M3 && shared.scale != 0)
            matrix->grid.tensor_scale = shared.scale;
        matrix->codes = matrix->store.memory = g_malloc(count);
    }
    size_t groups = divide_up(count, matrix->group), blocks = divide_up(count, SUPER_BLOCK);
    matrix->scales = g_new0(float, 2 * (groups + blocks));
    matrix->mins = matrix->scales + groups;
    matrix->d = matrix->mins + groups;
    matrix->dmin = matrix->d + blocks;
    if (matrix->scheme && scheme->granularity == PER_TENSOR)
        set_qparams(matrix, 0, shared.scale, shared.offset);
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

/* The scales of GGUF's NVFP4 include the tensor's scale here, and not in its blocks. */
static bool has_scale_beside(const QuantizedMatrix *matrix)
{
    return matrix->grid.scale == STORED_E4M3 && matrix->grid.tensor_scale != 1;
}

static void encode_blocks(QuantizedMatrix *matrix, size_t first_row, size_t rows,
                          const float *weights, const float *importance)
{
    float scale = has_scale_beside(matrix) ? matrix->grid.tensor_scale : 0;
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
        set_qparams(matrix, first + i, part.scales[i], part.offsets[i]);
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
    for (size_t i = 0; matrix->grid.codebook && i < count; i++) {
        float wanted = fminf(matrix->d[i] * D_GROWTH, HALF_MAX);
        StoredHalf half;
        codec_encode(type_get(TYPE_F16), &wanted, 1, 1, NULL, &half);
        codec_decode(type_get(TYPE_F16), &half, 1, &matrix->d[i]);
    }
}

void quantized_matrix_round_scales(QuantizedMatrix *matrix, size_t first_group, size_t count)
{
    matrix_kernels(matrix)->round_scales(matrix, first_group, count);
}

void quantized_matrix_pack(const QuantizedMatrix *matrix, void *blocks)
{
    size_t count = has_scale_beside(matrix) ? matrix->rows * matrix->columns / matrix->group : 0;
    g_autofree float *scales = g_new(float, count);
    for (size_t i = 0; i < count; i++)
        scales[i] = matrix->scales[i] / matrix->grid.tensor_scale;
    QuantizedMatrix stored = *matrix;
    stored.scales = scales ? scales : matrix->scales;
    matrix_kernels(matrix)->pack(&stored, blocks);
}

const QuantizedSpan *quantized_matrix_span(QuantizedMatrix *matrix)
{
    QuantizedSpan *span = &matrix->span;
    for (size_t i = 0; matrix->adjustable && i < span->count / matrix->group; i++) {
        span->scales[i] = matrix->scales[i];
        span->offsets[i] =
            quant_grid_offset(&matrix->grid, (QParams){matrix->scales[i], matrix->mins[i]});
    }
    return span;
}
