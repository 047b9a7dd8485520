/* The operations whose cache has a fixed size: a short convolution, and the gated delta rule. */
#include "nn/kernels/delta_kernels.h"
#include "nn/ops/op.h"

/* A causal depthwise convolution:
 *
 *     y[t] = sum over d < kernel of W[:, kernel - 1 - d] * x[t - d * dilation]
 *
 * The cache holds the last (kernel - 1) * dilation rows of x, the oldest first. */

typedef struct {
    const OpCall *call;
    size_t kernel, dilation, width;
    float *by_distance; /* [kernel, width]: the weights for each d */
} Convolution;

static void convolve_row(const void *context, size_t row)
{
    const Convolution *conv = context;
    const OpCall *call = conv->call;
    size_t width = conv->width, t = row % call->length, state = call->node->cache.state;
    floats_zero(call->y + row * width, width);
    for (size_t d = 0; d < conv->kernel && d * conv->dilation <= call->n_past + t; d++) {
        size_t back = d * conv->dilation;
        const float *x = back <= t
                             ? call->x[0] + (row - back) * width
                             : call->cache + (row / call->length + 1) * state - (back - t) * width;
        row_kernels()->add_products(call->y + row * width, x, conv->by_distance + d * width, width);
    }
}

static void convolve_row_back(const void *context, size_t row)
{
    const Convolution *conv = context;
    const OpCall *call = conv->call;
    size_t width = conv->width;
    for (size_t d = 0; d < conv->kernel && row % call->length + d * conv->dilation < call->length;
         d++)
        row_kernels()->add_products(call->dx[0] + row * width,
                                    call->dy + (row + d * conv->dilation) * width,
                                    conv->by_distance + d * width, width);
}

static bool convolve(const OpCall *call, RowTask *task, GError **error)
{
    size_t kernel = call->weights->columns, width = call->node->width;
    g_autofree float *by_distance = g_new(float, kernel *width);
    for (size_t d = 0; d < kernel; d++)
        for (size_t i = 0; i < width; i++)
            by_distance[d * width + i] = call->weights->values[(i + 1) * kernel - 1 - d];
    size_t dilation = *(const size_t *)call->node->options;
    return runtime_each_row(call->runtime, call->rows, task,
                            &(Convolution){call, kernel, dilation, width, by_distance}, error);
}

static bool convolution_forward(const OpCall *call, GError **error)
{
    if (!convolve(call, convolve_row, error))
        return false;
    size_t state = call->node->cache.state, batch = call->length * call->node->width;
    size_t fresh = MIN(state, batch);
    for (size_t sequence = 0; call->cache && sequence < call->sequences; sequence++) {
        float *cache = call->cache + sequence * state;
        memmove(cache, cache + fresh, (state - fresh) * sizeof *cache);
        floats_copy(cache + state - fresh, call->x[0] + (sequence + 1) * batch - fresh, fresh);
    }
    return true;
}

static bool convolution_backward(const OpCall *call, GError **error)
{
    return convolve(call, convolve_row_back, error);
}

Node *op_convolution(Graph *graph, const char *name, Node *x, size_t kernel)
{
    return op_dilated_convolution(graph, name, x, kernel, 1);
}

Node *op_dilated_convolution(Graph *graph, const char *name, Node *x, size_t kernel,
                             size_t dilation)
{
    static const Op op = {.forward = convolution_forward, .backward = convolution_backward};
    Node node = {&op, .inputs = {x}, x->width, .cache.state = (kernel - 1) * dilation * x->width};
    /* Some architectures keep the dimensions of 1 that PyTorch's convolutions have. */
    const ExportTensor *stored = graph_find(graph, name);
    bool fits = stored && stored->view->rows == x->width && stored->view->columns == kernel;
    node.parameter.weight =
        graph_claim(graph, name, fits ? stored->view->shape : (Shape){2, {x->width, kernel}});
    return graph_add(graph, node, &dilation, sizeof dilation);
}

/* The gated delta rule; kernels/delta_kernels.h has its equations. The kernels take one head of one
 * sequence, in dense rows. The cache holds every head's state. */

enum { DELTA_Q, DELTA_K, DELTA_V, DELTA_LOG_DECAY, DELTA_BETA, DELTA_INPUTS };

/* Where one head's part of an input or of the output lies, for a sequence's first token. */
typedef struct {
    size_t offset, count, stride;
} HeadColumns;

static HeadColumns head_columns(const OpCall *call, const Node *node, size_t sequence, size_t head,
                                size_t n_head)
{
    size_t count = node->width / n_head;
    return (HeadColumns){sequence * call->length * node->width + head * count, count, node->width};
}

static void gather(const float *from, HeadColumns columns, size_t length, float *dense)
{
    for (size_t t = 0; t < length; t++)
        floats_copy(dense + t * columns.count, from + columns.offset + t * columns.stride,
                    columns.count);
}

static void scatter_add(const float *dense, HeadColumns columns, size_t length, float *to)
{
    for (size_t t = 0; t < length; t++)
        row_kernels()->add(to + columns.offset + t * columns.stride, dense + t * columns.count, 1,
                           columns.count);
}

static size_t delta_rows_floats(size_t length, size_t dim)
{
    return length * (5 * dim + 1);
}

static DeltaRows delta_rows_in(float *memory, size_t length, size_t dim, bool decays_by_key)
{
    size_t size = length * dim;
    return (DeltaRows){.queries = memory,
                       .keys = memory + size,
                       .values = memory + 2 * size,
                       .outputs = memory + 3 * size,
                       .decays = memory + 4 * size,
                       .betas = memory + 5 * size,
                       .decays_by_key = decays_by_key};
}

static float *delta_input(const DeltaRows *rows, size_t input)
{
    float *inputs[DELTA_INPUTS] = {rows->queries, rows->keys, rows->values, rows->decays,
                                   rows->betas};
    return inputs[input];
}

/* Forward or, if the call has a gradient, backward, for the heads of one sequence that share
 * queries and keys. They go together, so that the sums of their gradients have one order. */
static bool delta_rule_heads(void *context, size_t task, unsigned worker G_GNUC_UNUSED,
                             GError **error)
{
    const OpCall *call = context;
    const DeltaRuleOptions *options = call->node->options;
    size_t sequence = task / options->n_head_k, key_head = task % options->n_head_k;
    size_t length = call->length, dim = options->head_dim, floats = delta_rows_floats(length, dim);
    size_t scratch_floats = call->cache ? 0 : dim * dim;
    if (call->dy)
        scratch_floats = floats + (length + 2) * dim * DELTA_MAX_LANES;
    g_autofree float *memory = runtime_floats(floats + scratch_floats, error);
    if (!memory)
        return false;
    size_t decays = call->node->inputs[DELTA_LOG_DECAY]->width / options->n_head;
    DeltaRows rows = delta_rows_in(memory, length, dim, decays > 1);
    float *scratch = memory + floats;

    size_t sharing = options->n_head / options->n_head_k;
    for (size_t member = 0; member < sharing; member++) {
        size_t head =
            options->grouped ? key_head * sharing + member : member * options->n_head_k + key_head;
        HeadColumns y = head_columns(call, call->node, sequence, head, options->n_head);
        HeadColumns x[DELTA_INPUTS];
        for (size_t i = 0; i < DELTA_INPUTS; i++) {
            const Node *input = call->node->inputs[i];
            x[i] = i < DELTA_V ? head_columns(call, input, sequence, key_head, options->n_head_k)
                               : head_columns(call, input, sequence, head, options->n_head);
            gather(call->x[i], x[i], length, delta_input(&rows, i));
        }
        for (size_t i = 0; i < length * decays; i++)
            rows.decays[i] = decay_factor(rows.decays[i]);

        if (call->dy) {
            DeltaRows gradients = delta_rows_in(scratch, length, dim, rows.decays_by_key);
            floats_zero(scratch, floats);
            gather(call->dy, y, length, gradients.outputs);
            delta_kernels()->run_back(&rows, length, dim, &gradients, scratch + floats);
            for (size_t i = 0; i < DELTA_INPUTS; i++)
                scatter_add(delta_input(&gradients, i), x[i], length, call->dx[i]);
            continue;
        }
        float *state =
            call->cache ? call->cache + (sequence * options->n_head + head) * dim * dim : scratch;
        if (call->n_past == 0)
            floats_zero(state, dim * dim);
        delta_kernels()->run(&rows, length, dim, state);
        for (size_t t = 0; t < length; t++)
            floats_copy(call->y + y.offset + t * y.stride, rows.outputs + t * dim, dim);
    }
    return true;
}

static bool delta_rule(const OpCall *call, GError **error)
{
    const DeltaRuleOptions *options = call->node->options;
    return runtime_spread(call->runtime, call->sequences * options->n_head_k, delta_rule_heads,
                          (void *)call, error);
}

/* For each token, a state decays, is read with the key, is updated, and is read with the query. */
static uint64_t delta_rule_cost(const Node *node, size_t length G_GNUC_UNUSED)
{
    return 4 * (uint64_t)node->cache.state;
}

const Op OP_DELTA_RULE = {.forward = delta_rule,
                          .backward = delta_rule,
                          .cost = delta_rule_cost,
                          .backward_reads_x = true};

Node *op_delta_rule(Graph *graph, Node *q, Node *k, Node *v, Node *log_decay, Node *beta,
                    DeltaRuleOptions options)
{
    Node node = {&OP_DELTA_RULE, .inputs = {q, k, v, log_decay, beta}, v->width,
                 .cache.state = v->width * options.head_dim};
    return graph_add(graph, node, &options, sizeof options);
}
