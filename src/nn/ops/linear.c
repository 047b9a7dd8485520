/* The operations that take a whole matrix of weights: embedding lookups and matrix products. */
#include "base/integers.h"
#include "nn/matmul.h"
#include "nn/ops/ngrams.h"
#include "nn/ops/op.h"

const Op OP_INPUT = {0};

Node *op_input(Graph *graph, int slot, size_t width)
{
    Node *node = graph_add(graph, (Node){&OP_INPUT, .width = width}, NULL, 0);
    node->slot = slot;
    node->is_residual_input = slot == graph->residual_slot;
    return node;
}

static bool look_up_row(void *context, size_t row, unsigned worker G_GNUC_UNUSED, GError **error)
{
    const OpCall *call = context;
    const uint32_t *indices = node_is_token_lookup(call->node) ? call->tokens : call->positions;
    return view_read(call->weights->view, indices[row], 1, call->y + row * call->node->width,
                     error);
}

static bool lookup_forward(const OpCall *call, GError **error)
{
    return runtime_spread(call->runtime, call->rows, look_up_row, (void *)call, error);
}

static const Op OP_LOOKUP = {.forward = lookup_forward, .reads_weights_lazily = true};

bool node_is_lookup(const Node *node)
{
    return node->op == &OP_LOOKUP || node_is_ngram_lookup(node);
}

bool node_is_token_lookup(const Node *node)
{
    return node->op == &OP_LOOKUP && *(const bool *)node->options;
}

static Node *lookup(Graph *graph, const char *name, size_t rows, size_t width, bool by_token)
{
    Node node = {&OP_LOOKUP, .width = width};
    node.parameter.weight =
        graph_claim(graph, text_short("%s.weight", name).text, (Shape){2, {rows, width}});
    return graph_add(graph, node, &by_token, sizeof by_token);
}

Node *op_token_lookup(Graph *graph, const char *name, size_t rows, size_t width)
{
    return lookup(graph, name, rows, width, true);
}

Node *op_position_lookup(Graph *graph, const char *name, size_t rows, size_t width)
{
    return lookup(graph, name, rows, width, false);
}

static bool first_row_forward(const OpCall *call, GError **error)
{
    size_t width = call->node->width;
    if (!view_read(call->weights->view, 0, width / call->weights->view->columns, call->y, error))
        return false;
    for (size_t row = 1; row < call->rows; row++)
        floats_copy(call->y + row * width, call->y, width);
    return true;
}

static const Op OP_FIRST_ROW = {.forward = first_row_forward, .reads_weights_lazily = true};

Node *op_first_row(Graph *graph, const char *name, size_t rows, size_t width)
{
    /* A table of one row may be stored as a vector. */
    ShortText whole = text_short("%s.weight", name);
    const ExportTensor *stored = graph_find(graph, whole.text);
    bool is_vector = stored && stored->view->shape.rank == 1;
    Node node = {&OP_FIRST_ROW, .width = width};
    node.parameter.weight =
        graph_claim(graph, whole.text, (Shape){2, {is_vector ? 1 : rows, width}});
    return graph_add(graph, node, NULL, 0);
}

/* Dense matrices. */

static bool linear_forward(const OpCall *call, GError **error)
{
    /* Close scores of a router would change places in BF16. */
    Runtime runtime = *call->runtime;
    runtime.float32 |= call->node->op == &OP_ROUTER_LINEAR;
    return weights_multiply(call->weights, call->x[0], call->rows, call->y, &runtime, error);
}

static bool linear_backward(const OpCall *call, GError **error)
{
    return weights_multiply_back(call->weights, call->dy, call->rows, call->dx[0], call->runtime,
                                 error);
}

static uint64_t linear_cost(const Node *node, size_t length G_GNUC_UNUSED)
{
    return (uint64_t)node_rows_per_token(node) * node->width * node->inputs[0]->width;
}

const Op OP_LINEAR = {.forward = linear_forward, .backward = linear_backward, .cost = linear_cost};
const Op OP_ROUTER_LINEAR = {
    .forward = linear_forward, .backward = linear_backward, .cost = linear_cost};

static Node *dense(Graph *graph, const Op *op, const char *name, Node *x, size_t rows)
{
    Parameter parameter = graph_claim_module(graph, name, (Shape){2, {rows, x->width}});
    return graph_add(graph, (Node){op, .inputs = {x}, rows, .parameter = parameter}, NULL, 0);
}

Node *op_linear(Graph *graph, const char *name, Node *x, size_t rows)
{
    return dense(graph, &OP_LINEAR, name, x, rows);
}

Node *op_router_linear(Graph *graph, const char *name, Node *x, size_t rows)
{
    return dense(graph, &OP_ROUTER_LINEAR, name, x, rows);
}

/* Stacks of experts. None is held in memory: a product reads the rows that it needs, in slabs that
 * are still in the core's cache when they are multiplied. */

enum { SLAB_WEIGHTS = 1 << 18, SLAB_ROWS_STEP = 64 };

typedef struct {
    const OpCall *call;
    size_t slab_rows, slabs; /* in one expert */
    float **scratch;         /* a slab for each worker */
} ExpertProduct;

static bool multiply_slab(void *context, size_t task, unsigned worker, GError **error)
{
    const ExpertProduct *all = context;
    const OpCall *call = all->call;
    size_t height = call->node->width, columns = call->weights->columns;
    size_t expert = task / all->slabs, first_row = task % all->slabs * all->slab_rows;
    size_t rows = MIN(all->slab_rows, height - first_row);
    const uint64_t *starts = call->routing->starts;
    if (starts[expert] == starts[expert + 1])
        return true;
    if (!all->scratch[worker])
        all->scratch[worker] = runtime_floats(all->slab_rows * columns, error);
    float *slab = all->scratch[worker];
    if (!slab || !view_read(call->weights->view, expert * height + first_row, rows, slab, error))
        return false;

    for (size_t first = starts[expert], end; first < starts[expert + 1]; first = end) {
        end = routing_run_end(call->routing, expert, first);
        Matmul product = {.rows = end - first,
                          .depth = columns,
                          .columns = rows,
                          .left = {call->x[0] + first * columns, columns, false},
                          .right = {slab, columns, true},
                          .result = call->y + first * height + first_row,
                          .stride = height};
        if (call->dy)
            product = (Matmul){.rows = end - first,
                               .depth = rows,
                               .columns = columns,
                               .left = {call->dy + first * height + first_row, height, false},
                               .right = {slab, columns, false},
                               .result = call->dx[0] + first * columns,
                               .stride = columns,
                               .accumulate = true};
        if (!matmul_here(&product, error))
            return false;
    }
    const float *bias = call->dy ? NULL : call->weights->bias;
    for (size_t row = starts[expert]; bias && row < starts[expert + 1]; row++)
        row_kernels()->add(call->y + row * height + first_row, bias + expert * height + first_row,
                           1, rows);
    return true;
}

/* Going backward, an expert's slabs add to the same rows, so one worker takes them in turn. */
static bool multiply_expert(void *context, size_t expert, unsigned worker, GError **error)
{
    const ExpertProduct *all = context;
    for (size_t slab = 0; slab < all->slabs; slab++)
        if (!multiply_slab(context, expert * all->slabs + slab, worker, error))
            return false;
    return true;
}

/* Forward or, if the call has a gradient, backward. */
static bool expert_linear(const OpCall *call, GError **error)
{
    const Weights *stack = call->weights;
    const Runtime *runtime = call->runtime;
    size_t slab_rows =
        MIN(call->node->width, round_up(divide_up(SLAB_WEIGHTS, stack->columns), SLAB_ROWS_STEP));
    g_autofree float **scratch = g_new0(float *, runtime->threads);
    ExpertProduct all = {call, slab_rows, divide_up(call->node->width, slab_rows), scratch};
    size_t n_expert = call->routing->n_expert;
    bool done = call->dy
                    ? runtime_spread(runtime, n_expert, multiply_expert, &all, error)
                    : runtime_spread(runtime, n_expert * all.slabs, multiply_slab, &all, error);
    for (unsigned i = 0; i < runtime->threads; i++)
        g_free(scratch[i]);
    return done;
}

const Op OP_EXPERT_LINEAR = {.forward = expert_linear,
                             .backward = expert_linear,
                             .cost = linear_cost,
                             .reads_weights_lazily = true};

Node *op_expert_linear(Graph *graph, const char *name, Node *x, size_t rows)
{
    Node node = {&OP_EXPERT_LINEAR, .inputs = {x}, rows};
    ShortText weight = text_short("%s.weight", name);
    Shape shape = {3, {x->router->n_expert, rows, x->width}};
    /* A block-diagonal matrix is stored as its blocks, one under another. */
    const ExportTensor *stored = graph_find(graph, weight.text);
    if (stored && stored->view->shape.rank == 2)
        shape = (Shape){2, {x->router->n_expert * rows, x->width}};
    node.parameter.weight = graph_claim(graph, weight.text, shape);
    ShortText bias = text_short("%s.bias", name);
    if (graph_find(graph, bias.text))
        node.parameter.bias =
            graph_claim(graph, bias.text, (Shape){2, {x->router->n_expert, rows}});
    return graph_add(graph, node, NULL, 0);
}

Node *op_head_linear(Graph *graph, const char *name, Node *x, size_t n_head, size_t rows)
{
    return op_combine(graph,
                      op_expert_linear(graph, name, op_dispatch_heads(graph, x, n_head), rows));
}
