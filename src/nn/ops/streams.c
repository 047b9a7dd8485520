#include "nn/ops/streams.h"

#include "nn/ops/op.h"

typedef struct {
    size_t n_in, n_out, dim;
} MixOptions;

static void mix_forward(const OpCall *call)
{
    const MixOptions *options = call->node->options;
    size_t dim = options->dim, width = call->node->width;
    /* Every stream is read for each result, so the results cannot be summed in x's place. */
    g_autofree float *copy =
        call->y == call->x[0] ? g_memdup2(call->x[0], width * sizeof(float)) : NULL;
    const float *x = copy ? copy : call->x[0];
    floats_zero(call->y, width);
    for (size_t j = 0; j < options->n_out; j++)
        for (size_t i = 0; i < options->n_in; i++)
            row_kernels()->add(call->y + j * dim, x + i * dim, call->x[1][i * options->n_out + j],
                               dim);
}

static void mix_backward(const OpCall *call)
{
    const MixOptions *options = call->node->options;
    size_t dim = options->dim;
    floats_zero(call->dx[0], options->n_in * dim);
    for (size_t i = 0; i < options->n_in; i++) {
        for (size_t j = 0; j < options->n_out; j++) {
            size_t weight = i * options->n_out + j;
            const float *dy = call->dy + j * dim;
            row_kernels()->add(call->dx[0] + i * dim, dy, call->x[1][weight], dim);
            call->dx[1][weight] = row_kernels()->dot(dy, call->x[0] + i * dim, dim);
        }
    }
}

Node *op_mix_streams(Graph *graph, Node *x, Node *weights, size_t n_in)
{
    static const Op op = {mix_forward, mix_backward, .backward_reads_x = true};
    MixOptions options = {n_in, weights->width / n_in, x->width / n_in};
    return graph_add(graph, (Node){&op, .inputs = {x, weights}, options.n_out * options.dim},
                     &options, sizeof options);
}

/* With z = scale * logits + base in each part:
 *
 *     pre  = sigmoid(z) + epsilon
 *     post = 2 sigmoid(z)
 *     comb = softmax(z) + epsilon, by rows
 *
 * Sinkhorn-Knopp iterations then make comb nearly doubly stochastic. They divide its columns and
 * its rows in turn by their sums plus epsilon, and both start and end with the columns. */

enum { PRE, POST, COMB, PARTS };
enum { MAX_WEIGHTS = MAX_STREAMS * (2 + MAX_STREAMS) };

static size_t part_of(size_t index, size_t n_stream)
{
    if (index < n_stream)
        return PRE;
    return index < 2 * n_stream ? POST : COMB;
}

static size_t sinkhorn_steps(const StreamWeightsOptions *options)
{
    return 2 * options->iterations - 1;
}

/* A step normalizes lines of a matrix [n, n]: the columns if it is even, or else the rows. */
static size_t place_in_line(size_t step, size_t n, size_t line, size_t k)
{
    return step % 2 == 0 ? k * n + line : line * n + k;
}

/* `divisors` is NULL, or gets those of every line of every step: [steps, n_stream]. */
static void find_weights(const OpCall *call, float *y, float *divisors)
{
    const StreamWeightsOptions *options = call->node->options;
    size_t n = options->n_stream, width = call->node->width;
    for (size_t i = 0; i < width; i++) {
        size_t part = part_of(i, n);
        y[i] = call->weights->values[part] * call->x[0][i] + call->weights->bias[i];
        if (part == PRE)
            y[i] = sigmoid(y[i]) + options->epsilon;
        else if (part == POST)
            y[i] = 2 * sigmoid(y[i]);
    }
    if (width == n)
        return;

    float *comb = y + COMB * n;
    for (size_t row = 0; row < n; row++)
        row_kernels()->softmax(comb + row * n, n, 1, 0);
    for (size_t i = 0; i < n * n; i++)
        comb[i] += options->epsilon;
    for (size_t step = 0; step < sinkhorn_steps(options); step++) {
        for (size_t line = 0; line < n; line++) {
            float divisor = options->epsilon;
            for (size_t k = 0; k < n; k++)
                divisor += comb[place_in_line(step, n, line, k)];
            for (size_t k = 0; k < n; k++)
                comb[place_in_line(step, n, line, k)] /= divisor;
            if (divisors)
                divisors[step * n + line] = divisor;
        }
    }
}

static void weights_forward(const OpCall *call)
{
    find_weights(call, call->y, NULL);
}

/* Undoes the steps on `comb`, last first, and takes its gradient back to that of its z. */
static void comb_backward(const StreamWeightsOptions *options, const float *divisors, float *comb,
                          float *gradient)
{
    size_t n = options->n_stream;
    for (size_t step = sinkhorn_steps(options); step-- > 0;) {
        for (size_t line = 0; line < n; line++) {
            float divisor = divisors[step * n + line], mean = 0;
            for (size_t k = 0; k < n; k++) {
                size_t at = place_in_line(step, n, line, k);
                mean += comb[at] * gradient[at];
            }
            for (size_t k = 0; k < n; k++) {
                size_t at = place_in_line(step, n, line, k);
                gradient[at] = (gradient[at] - mean) / divisor;
                comb[at] *= divisor;
            }
        }
    }
    for (size_t i = 0; i < n * n; i++)
        comb[i] -= options->epsilon;
    for (size_t row = 0; row < n; row++)
        row_kernels()->softmax_back(comb + row * n, n, 1, gradient + row * n);
}

static void weights_backward(const OpCall *call)
{
    const StreamWeightsOptions *options = call->node->options;
    size_t n = options->n_stream, width = call->node->width;
    g_autofree float *divisors = g_new0(float, sinkhorn_steps(options) * n);
    float y[MAX_WEIGHTS] = {0}, *dx = call->dx[0];
    find_weights(call, y, divisors);
    floats_copy(dx, call->dy, width);
    if (width > n)
        comb_backward(options, divisors, y + COMB * n, dx + COMB * n);
    for (size_t i = 0; i < width; i++) {
        size_t part = part_of(i, n);
        if (part == PRE)
            dx[i] *= (y[i] - options->epsilon) * (1 - y[i] + options->epsilon);
        else if (part == POST)
            dx[i] *= y[i] * (1 - y[i] / 2);
        dx[i] *= call->weights->values[part];
    }
}

Node *op_stream_weights(Graph *graph, const char *name, Node *logits, StreamWeightsOptions options)
{
    static const Op op = {weights_forward, weights_backward, .backward_reads_x = true};
    size_t parts = logits->width > options.n_stream ? PARTS : 1;
    Node node = {&op, .inputs = {logits}, logits->width};
    node.parameter.weight =
        graph_claim(graph, text_short("%s_scale.weight", name).text, (Shape){1, {parts}});
    node.parameter.bias =
        graph_claim(graph, text_short("%s_base.weight", name).text, (Shape){1, {logits->width}});
    return graph_add(graph, node, &options, sizeof options);
}
