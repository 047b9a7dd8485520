#include "nn/weights.h"

#include "base/integers.h"
#include "nn/kernels/row_kernels.h"
#include "nn/matmul.h"

/* Slices are whole tiles for the views that work on several rows at once. */
enum { SLICE_WEIGHTS = 1 << 19, SLICE_ROWS_STEP = 64 };

typedef struct {
    const View *view;
    size_t first_row, rows, slice_rows;
    float *values;
} Load;

static bool load_slice(void *context, size_t task, unsigned worker G_GNUC_UNUSED, GError **error)
{
    const Load *load = context;
    size_t row = task * load->slice_rows;
    return view_read(load->view, load->first_row + row, MIN(load->slice_rows, load->rows - row),
                     load->values + row * load->view->columns, error);
}

static bool load_rows(const View *view, size_t first_row, size_t rows, float *values,
                      const Runtime *runtime, GError **error)
{
    size_t slice_rows = (SLICE_WEIGHTS / view->columns / SLICE_ROWS_STEP + 1) * SLICE_ROWS_STEP;
    Load load = {view, first_row, rows, slice_rows, values};
    return runtime_spread(runtime, divide_up(rows, slice_rows), load_slice, &load, error);
}

static bool read_bias(Weights *weights, const View *view, size_t first, size_t count,
                      GError **error)
{
    g_autofree float *all = runtime_floats(shape_elements(&view->shape), error);
    if (!all || !view_read(view, 0, view->rows, all, error))
        return false;
    weights->bias = g_memdup2(all + first, count * sizeof *all);
    return true;
}

bool weights_read(Weights *weights, NetworkModule module, size_t first_row, size_t rows,
                  const Runtime *runtime, GError **error)
{
    if (!module.weight) {
        weights_clear(weights);
        return true;
    }
    const View *view = module.half ? module.half : module.weight->view;
    if (view->shape.rank == 3 && rows == 0) {
        weights_clear(weights);
        *weights = (Weights){module.weight, view->shape.dims[1], view->columns, .stack = view};
        return true;
    }
    bool is_norm = view->shape.rank == 1;
    rows = rows ? rows : view->rows;
    /* Blocks are alike, and fresh pages cost as much as filling them. */
    bool reusable = weights->rows * weights->columns == rows * view->columns;
    float *values = reusable ? g_steal_pointer(&weights->values) : NULL;
    weights_clear(weights);
    if (!values && !(values = runtime_floats(rows * view->columns, error)))
        return false;
    *weights =
        (Weights){module.weight, is_norm ? 1 : rows, shape_columns(&view->shape), .values = values};
    return load_rows(view, first_row, rows, values, runtime, error) &&
           (!module.bias || read_bias(weights, module.bias->view, first_row,
                                      is_norm ? weights->columns : rows, error));
}

void weights_clear(Weights *weights)
{
    g_free(weights->values);
    g_free(weights->bias);
    *weights = (Weights){0};
}

typedef struct {
    const Weights *weights;
    const Network *network;
    const float *inputs;
    float *outputs;
    size_t stride;
} Rows;

static void add_bias(const void *context, size_t row)
{
    const Rows *rows = context;
    row_kernels()->add(rows->outputs + row * rows->stride, rows->weights->bias, 1,
                       rows->weights->rows);
}

bool weights_multiply(const Weights *weights, const float *inputs, size_t count, float *outputs,
                      size_t stride, const Runtime *runtime, GError **error)
{
    Matmul product = {.rows = count,
                      .depth = weights->columns,
                      .columns = weights->rows,
                      .left = {inputs, weights->columns, false},
                      .right = {weights->values, weights->columns, true},
                      .result = outputs,
                      .stride = stride};
    Rows rows = {.weights = weights, .outputs = outputs, .stride = stride};
    return matmul(runtime, &product, error) &&
           (!weights->bias || runtime_each_row(runtime, count, add_bias, &rows, error));
}

bool weights_multiply_back(const Weights *weights, const float *outputs, size_t stride,
                           size_t count, float *inputs, bool accumulate, const Runtime *runtime,
                           GError **error)
{
    Matmul product = {.rows = count,
                      .depth = weights->rows,
                      .columns = weights->columns,
                      .left = {outputs, stride, false},
                      .right = {weights->values, weights->columns, false},
                      .result = inputs,
                      .stride = weights->columns,
                      .accumulate = accumulate};
    return matmul(runtime, &product, error);
}

void weights_normalise(const Weights *norm, const Network *network, const float *input,
                       float *output)
{
    row_kernels()->normalise(input, norm->values, norm->columns, network->centred, network->epsilon,
                             output);
    if (norm->bias)
        row_kernels()->add(output, norm->bias, 1, norm->columns);
}

void weights_normalise_back(const Weights *norm, const Network *network, const float *input,
                            float *gradient)
{
    row_kernels()->normalise_back(input, norm->values, norm->columns, network->centred,
                                  network->epsilon, gradient);
}

static void normalise_row(const void *context, size_t row)
{
    const Rows *rows = context;
    weights_normalise(rows->weights, rows->network, rows->inputs + row * rows->stride,
                      rows->outputs + row * rows->stride);
}

bool weights_normalise_rows(const Weights *norm, const Network *network, const float *inputs,
                            size_t count, float *outputs, const Runtime *runtime, GError **error)
{
    Rows rows = {norm, network, inputs, outputs, norm->columns};
    return runtime_each_row(runtime, count, normalise_row, &rows, error);
}
