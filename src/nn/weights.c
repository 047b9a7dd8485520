#include "nn/weights.h"

#include "base/integers.h"
#include "nn/kernels/row_kernels.h"
#include "nn/matmul.h"

#include <string.h>

/* Slices are whole tiles for the views that work on several rows at once. */
enum { SLICE_WEIGHTS = 1 << 19, SLICE_ROWS_STEP = 64 };

typedef struct {
    const View *view;
    size_t first_row, rows, slice_rows;
    float *values;
} WeightSlices;

static bool read_slice(void *context, size_t task, unsigned worker G_GNUC_UNUSED, GError **error)
{
    const WeightSlices *slices = context;
    size_t row = task * slices->slice_rows;
    return view_read(slices->view, slices->first_row + row,
                     MIN(slices->slice_rows, slices->rows - row),
                     slices->values + row * slices->view->columns, error);
}

bool weights_open(Weights *weights, Parameter parameter, GError **error)
{
    weights_clear(weights);
    if (parameter.weight) {
        const View *view = parameter.weight->view;
        size_t rank = view->shape.rank;
        *weights = (Weights){parameter.weight, rank > 1 ? view->shape.dims[rank - 2] : 1,
                             shape_columns(&view->shape), .view = view};
    }
    if (!parameter.bias)
        return true;
    const View *bias = parameter.bias->view;
    weights->bias = runtime_floats(shape_elements(&bias->shape), error);
    return weights->bias && view_read(bias, 0, bias->rows, weights->bias, error);
}

bool weights_read_rows(Weights *weights, Parameter parameter, size_t first_row, size_t rows,
                       const Runtime *runtime, GError **error)
{
    const View *view = parameter.weight->view;
    /* Blocks are alike, and fresh pages cost as much as filling them. */
    bool reusable = weights->rows * weights->columns == rows * view->columns;
    g_autofree float *values = reusable ? g_steal_pointer(&weights->values) : NULL;
    if (!weights_open(weights, parameter, error))
        return false;
    weights->values =
        values ? g_steal_pointer(&values) : runtime_floats(rows * view->columns, error);
    if (view->shape.rank > 1)
        weights->rows = rows;
    if (weights->bias && first_row > 0)
        memmove(weights->bias, weights->bias + first_row, rows * sizeof(float));
    size_t slice_rows = (SLICE_WEIGHTS / view->columns / SLICE_ROWS_STEP + 1) * SLICE_ROWS_STEP;
    WeightSlices slices = {view, first_row, rows, slice_rows, weights->values};
    return weights->values &&
           runtime_spread(runtime, divide_up(rows, slice_rows), read_slice, &slices, error);
}

bool weights_read(Weights *weights, Parameter parameter, const Runtime *runtime, GError **error)
{
    return weights_read_rows(weights, parameter, 0, parameter.weight->view->rows, runtime, error);
}

void weights_clear(Weights *weights)
{
    g_free(weights->values);
    g_free(weights->bias);
    *weights = (Weights){0};
}

typedef struct {
    const Weights *weights;
    float *y;
} BiasedRows;

static void add_bias(const void *context, size_t row)
{
    const BiasedRows *rows = context;
    size_t width = rows->weights->rows;
    row_kernels()->add(rows->y + row * width, rows->weights->bias, 1, width);
}

bool weights_multiply(const Weights *weights, const float *x, size_t count, float *y,
                      const Runtime *runtime, GError **error)
{
    Matmul product = {.rows = count,
                      .depth = weights->columns,
                      .columns = weights->rows,
                      .left = {x, weights->columns, false},
                      .right = {weights->values, weights->columns, true},
                      .result = y,
                      .stride = weights->rows};
    return matmul(runtime, &product, error) &&
           (!weights->bias ||
            runtime_each_row(runtime, count, add_bias, &(BiasedRows){weights, y}, error));
}

bool weights_multiply_back(const Weights *weights, const float *dy, size_t count, float *dx,
                           const Runtime *runtime, GError **error)
{
    Matmul product = {.rows = count,
                      .depth = weights->rows,
                      .columns = weights->columns,
                      .left = {dy, weights->rows, false},
                      .right = {weights->values, weights->columns, false},
                      .result = dx,
                      .stride = weights->columns,
                      .accumulate = true};
    return matmul(runtime, &product, error);
}
