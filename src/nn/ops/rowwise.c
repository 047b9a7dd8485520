/* The operations that treat each row alone: norms, activations, sums, products, slices and joins.
 */
#include "nn/ops/op.h"

static Node *add_node(Graph *graph, const Op *op, Node *a, Node *b)
{
    return graph_add(graph, (Node){op, .inputs = {a, b}, a->width}, NULL, 0);
}

/* RMSNorm (Zhang and Sennrich 2019), or LayerNorm where the mean is subtracted first:
 * y = gains * x / sqrt(mean(x²) + epsilon) + bias */

static void norm_forward(const OpCall *call)
{
    const NormOptions *options = call->node->options;
    for (size_t at = 0; at < call->node->width; at += options->dim) {
        row_kernels()->normalize(call->x[0] + at, call->weights->values, options->dim,
                                 options->centred, options->epsilon, call->y + at);
        if (call->weights->bias)
            row_kernels()->add(call->y + at, call->weights->bias, 1, options->dim);
    }
}

static void norm_backward(const OpCall *call)
{
    const NormOptions *options = call->node->options;
    floats_copy(call->dx[0], call->dy, call->node->width);
    for (size_t at = 0; at < call->node->width; at += options->dim)
        row_kernels()->normalize_back(call->x[0] + at, call->weights->values, options->dim,
                                      options->centred, options->epsilon, call->dx[0] + at);
}

const Op OP_NORM = {norm_forward, norm_backward, .backward_reads_x = true};

Node *op_norm(Graph *graph, const char *name, Node *x, NormOptions options)
{
    Node node = {&OP_NORM, .inputs = {x}, x->width};
    if (name)
        node.parameter = graph_claim_module(graph, name, (Shape){1, {options.dim}});
    return graph_add(graph, node, &options, sizeof options);
}

/* Activations. */

static bool is_gelu(const Node *node)
{
    return *(const ActivationKind *)node->options == ACTIVATION_GELU;
}

static bool is_squared_relu(const Node *node)
{
    return *(const ActivationKind *)node->options == ACTIVATION_SQUARED_RELU;
}

/* max(x, 0)² (So et al. 2021) */
static void squared_relu_forward(const OpCall *call)
{
    size_t width = call->node->width;
    row_kernels()->limit(call->x[0], width, 0, INFINITY, call->y);
    row_kernels()->multiply(call->y, call->y, width, call->y);
}

static void squared_relu_backward(const OpCall *call)
{
    size_t width = call->node->width;
    row_kernels()->limit(call->x[0], width, 0, INFINITY, call->dx[0]);
    row_kernels()->multiply(call->dx[0], call->dy, width, call->dx[0]);
    row_kernels()->scale(call->dx[0], width, 2);
}

static void activation_forward(const OpCall *call)
{
    if (is_squared_relu(call->node)) {
        squared_relu_forward(call);
        return;
    }
    floats_copy(call->y, call->x[0], call->node->width);
    row_kernels()->activate(call->y, call->x[1], call->node->width, is_gelu(call->node));
}

static void activation_backward(const OpCall *call)
{
    if (is_squared_relu(call->node)) {
        squared_relu_backward(call);
        return;
    }
    size_t width = call->node->width;
    floats_copy(call->dx[0], call->dy, width);
    if (call->x[1])
        floats_copy(call->dx[1], call->x[1], width);
    row_kernels()->activate_back(call->x[0], call->dx[1], width, is_gelu(call->node), call->dx[0]);
}

static const Node *second_input(const Node *node, uint32_t *column G_GNUC_UNUSED)
{
    return node->inputs[1];
}

const Op OP_ACTIVATION = {activation_forward, activation_backward, .backward_reads_x = true,
                          .proportional_to = second_input};

Node *op_activation(Graph *graph, ActivationKind kind, Node *x, Node *up)
{
    /* Only the kernels of SiLU and GELU multiply too. */
    Node *factor = kind == ACTIVATION_SQUARED_RELU ? NULL : up;
    Node *y = graph_add(graph, (Node){&OP_ACTIVATION, .inputs = {x, factor}, x->width}, &kind,
                        sizeof kind);
    return up == factor ? y : op_mul(graph, up, y);
}

static void sigmoid_forward(const OpCall *call)
{
    for (size_t i = 0; i < call->node->width; i++)
        call->y[i] = sigmoid(call->x[0][i]);
}

static void sigmoid_backward(const OpCall *call)
{
    for (size_t i = 0; i < call->node->width; i++) {
        float y = sigmoid(call->x[0][i]);
        call->dx[0][i] = call->dy[i] * y * (1 - y);
    }
}

Node *op_sigmoid(Graph *graph, Node *x)
{
    static const Op op = {sigmoid_forward, sigmoid_backward, .backward_reads_x = true};
    return add_node(graph, &op, x, NULL);
}

static void softplus_forward(const OpCall *call)
{
    for (size_t i = 0; i < call->node->width; i++)
        call->y[i] = softplus(call->x[0][i]);
}

static void softplus_backward(const OpCall *call)
{
    for (size_t i = 0; i < call->node->width; i++)
        call->dx[0][i] = call->dy[i] * sigmoid(call->x[0][i]);
}

Node *op_softplus(Graph *graph, Node *x)
{
    static const Op op = {softplus_forward, softplus_backward, .backward_reads_x = true};
    return add_node(graph, &op, x, NULL);
}

static void soft_cap_forward(const OpCall *call)
{
    floats_copy(call->y, call->x[0], call->node->width);
    row_kernels()->cap(call->y, call->node->width, *(const float *)call->node->options);
}

static void soft_cap_backward(const OpCall *call)
{
    float limit = *(const float *)call->node->options, *dx = call->dx[0];
    size_t width = call->node->width;
    floats_copy(dx, call->x[0], width);
    row_kernels()->cap(dx, width, limit);
    row_kernels()->cap_slopes(dx, width, limit, dx);
    row_kernels()->multiply(dx, call->dy, width, dx);
}

const Op OP_SOFT_CAP = {soft_cap_forward, soft_cap_backward, .backward_reads_x = true};

Node *op_soft_cap(Graph *graph, Node *x, float limit)
{
    return graph_add(graph, (Node){&OP_SOFT_CAP, .inputs = {x}, x->width}, &limit, sizeof limit);
}

typedef struct {
    float least, greatest;
} ClampOptions;

static void clamp_forward(const OpCall *call)
{
    const ClampOptions *options = call->node->options;
    row_kernels()->limit(call->x[0], call->node->width, options->least, options->greatest, call->y);
}

static void clamp_backward(const OpCall *call)
{
    const ClampOptions *options = call->node->options;
    const float *x = call->x[0];
    for (size_t i = 0; i < call->node->width; i++)
        call->dx[0][i] = options->least <= x[i] && x[i] <= options->greatest ? call->dy[i] : 0;
}

Node *op_clamp(Graph *graph, Node *x, float least, float greatest)
{
    static const Op op = {clamp_forward, clamp_backward, .backward_reads_x = true};
    ClampOptions options = {least, greatest};
    return graph_add(graph, (Node){&op, .inputs = {x}, x->width}, &options, sizeof options);
}

/* Sums and products. */

static void add_forward(const OpCall *call)
{
    floats_copy(call->y, call->x[0], call->node->width);
    row_kernels()->add(call->y, call->x[1], 1, call->node->width);
}

static void add_backward(const OpCall *call)
{
    floats_copy(call->dx[0], call->dy, call->node->width);
    floats_copy(call->dx[1], call->dy, call->node->width);
}

Node *op_add(Graph *graph, Node *a, Node *b)
{
    static const Op op = {.forward_row = add_forward, .backward_row = add_backward};
    return add_node(graph, &op, a, b);
}

/* y = x * factors, each of which serves a run of width / count columns. */
static void multiply(const float *x, size_t width, const float *factors, size_t count, float *y)
{
    if (count == width) {
        row_kernels()->multiply(x, factors, width, y);
        return;
    }
    floats_copy(y, x, width);
    for (size_t i = 0, run = width / count; i < count; i++)
        row_kernels()->scale(y + i * run, run, factors[i]);
}

static void mul_forward(const OpCall *call)
{
    multiply(call->x[0], call->node->width, call->x[1], call->node->inputs[1]->width, call->y);
}

static void mul_backward(const OpCall *call)
{
    size_t width = call->node->width, count = call->node->inputs[1]->width;
    multiply(call->dy, width, call->x[1], count, call->dx[0]);
    if (count == width) {
        row_kernels()->multiply(call->dy, call->x[0], width, call->dx[1]);
        return;
    }
    for (size_t i = 0, run = width / count; i < count; i++)
        call->dx[1][i] = row_kernels()->dot(call->dy + i * run, call->x[0] + i * run, run);
}

Node *op_mul(Graph *graph, Node *a, Node *b)
{
    static const Op op = {mul_forward, mul_backward, .backward_reads_x = true,
                          .proportional_to = op_first_input};
    if (b->width == 0 || a->width % b->width != 0)
        graph_complain(graph, "block %zu has %zu gates for %zu outputs", graph->block, b->width,
                       a->width);
    return add_node(graph, &op, a, b);
}

/* The factors are the node's weights, or else its option. */
static void apply_scale(const OpCall *call, const float *from, float *to)
{
    const Weights *weights = call->weights;
    if (weights->values)
        multiply(from, call->node->width, weights->values, weights->rows * weights->columns, to);
    else
        multiply(from, call->node->width, call->node->options, 1, to);
}

static void scale_forward(const OpCall *call)
{
    apply_scale(call, call->x[0], call->y);
}

static void scale_backward(const OpCall *call)
{
    apply_scale(call, call->dy, call->dx[0]);
}

static const Op OP_SCALE = {scale_forward, scale_backward, .proportional_to = op_first_input};

Node *op_scale(Graph *graph, Node *x, float factor)
{
    if (factor == 1)
        return x;
    return graph_add(graph, (Node){&OP_SCALE, .inputs = {x}, x->width}, &factor, sizeof factor);
}

Node *op_mul_tensor(Graph *graph, const char *name, Node *x, size_t count)
{
    Node *node = add_node(graph, &OP_SCALE, x, NULL);
    node->parameter.weight = graph_claim(graph, name, (Shape){1, {count}});
    return node;
}

Node *op_mul_heads(Graph *graph, const char *name, Node *x, size_t n_head, size_t count)
{
    Node *node = add_node(graph, &OP_SCALE, x, NULL);
    node->parameter.weight = graph_claim(graph, name, (Shape){2, {n_head, count}});
    return node;
}

/* Attention temperature tuning (Meta 2025, "Llama 4"). */

typedef struct {
    float beta;
    size_t period, offset;
} TemperatureOptions;

static void apply_temperature(const OpCall *call, const float *from, float *to)
{
    const TemperatureOptions *options = call->node->options;
    size_t periods = (*call->positions + options->offset) / options->period;
    float factor = 1 + options->beta * log1pf((float)periods);
    multiply(from, call->node->width, &factor, 1, to);
}

static void temperature_forward(const OpCall *call)
{
    apply_temperature(call, call->x[0], call->y);
}

static void temperature_backward(const OpCall *call)
{
    apply_temperature(call, call->dy, call->dx[0]);
}

Node *op_temperature(Graph *graph, Node *x, float beta, size_t period, size_t offset)
{
    static const Op op = {.forward_row = temperature_forward, .backward_row = temperature_backward};
    TemperatureOptions options = {beta, period, offset};
    return graph_add(graph, (Node){&op, .inputs = {x}, x->width}, &options, sizeof options);
}

static void bias_forward(const OpCall *call)
{
    floats_copy(call->y, call->x[0], call->node->width);
    row_kernels()->add(call->y, call->weights->bias, 1, call->node->width);
}

static void bias_backward(const OpCall *call)
{
    floats_copy(call->dx[0], call->dy, call->node->width);
}

Node *op_add_tensor(Graph *graph, const char *name, Node *x)
{
    static const Op op = {.forward_row = bias_forward, .backward_row = bias_backward};
    Node *node = add_node(graph, &op, x, NULL);
    node->parameter.bias = graph_claim(graph, name, (Shape){1, {x->width}});
    return node;
}

static void shift_forward(const OpCall *call)
{
    float addend = *(const float *)call->node->options;
    for (size_t i = 0; i < call->node->width; i++)
        call->y[i] = call->x[0][i] + addend;
}

Node *op_shift(Graph *graph, Node *x, float addend)
{
    static const Op op = {.forward_row = shift_forward, .backward_row = bias_backward};
    return graph_add(graph, (Node){&op, .inputs = {x}, x->width}, &addend, sizeof addend);
}

/* Slices: y is runs of `count` columns of x, which start at `first` and lie `stride` apart. */

typedef struct {
    size_t first, count, stride;
} SliceOptions;

static const Node *slice_source(const Node *node, uint32_t *column)
{
    const SliceOptions *options = node->options;
    *column = (uint32_t)(options->first + *column / options->count * options->stride +
                         *column % options->count);
    return node->inputs[0];
}

static void slice_forward(const OpCall *call)
{
    const SliceOptions *options = call->node->options;
    const float *run = call->x[0] + options->first;
    for (size_t at = 0; at < call->node->width; at += options->count, run += options->stride)
        floats_copy(call->y + at, run, options->count);
}

static void slice_backward_row(const void *context, size_t row)
{
    const OpCall *call = context;
    const SliceOptions *options = call->node->options;
    size_t width = call->node->width;
    float *run = call->dx[0] + row * call->node->inputs[0]->width + options->first;
    for (size_t at = 0; at < width; at += options->count, run += options->stride)
        row_kernels()->add(run, call->dy + row * width + at, 1, options->count);
}

/* It is no `backward_row`, which would fill all of a wide x's gradient for each narrow slice. */
static bool slice_backward(const OpCall *call, GError **error)
{
    return runtime_each_row(call->runtime, call->rows, slice_backward_row, call, error);
}

const Op OP_SLICE = {slice_forward, .backward = slice_backward, .proportional_to = slice_source};

Node *op_slice(Graph *graph, Node *x, size_t n_head, size_t first, size_t count)
{
    SliceOptions options = {first, count, x->width / n_head};
    return graph_add(graph, (Node){&OP_SLICE, .inputs = {x}, n_head * count}, &options,
                     sizeof options);
}

Node *op_repeat(Graph *graph, Node *x, size_t times)
{
    SliceOptions options = {0, x->width, 0};
    return graph_add(graph, (Node){&OP_SLICE, .inputs = {x}, times * x->width}, &options,
                     sizeof options);
}

static void concat_forward(const OpCall *call)
{
    size_t n_head = *(const size_t *)call->node->options;
    float *y = call->y;
    for (size_t head = 0; head < n_head; head++) {
        for (size_t input = 0; input < 2; input++) {
            size_t dim = call->node->inputs[input]->width / n_head;
            floats_copy(y, call->x[input] + head * dim, dim);
            y += dim;
        }
    }
}

static void concat_backward(const OpCall *call)
{
    size_t n_head = *(const size_t *)call->node->options;
    const float *dy = call->dy;
    for (size_t head = 0; head < n_head; head++) {
        for (size_t input = 0; input < 2; input++) {
            size_t dim = call->node->inputs[input]->width / n_head;
            floats_copy(call->dx[input] + head * dim, dy, dim);
            dy += dim;
        }
    }
}

Node *op_concat(Graph *graph, Node *a, Node *b, size_t n_head)
{
    static const Op op = {.forward_row = concat_forward, .backward_row = concat_backward};
    return graph_add(graph, (Node){&op, .inputs = {a, b}, a->width + b->width}, &n_head,
                     sizeof n_head);
}
