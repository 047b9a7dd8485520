/* Routing: choosing each token's experts, and moving rows to those and back; see routing.h.
 *
 *     p         = softmax(logits), sigmoid(logits) or sqrt(softplus(logits))
 *     chosen    = the n_used experts with the greatest p + bias, or those in a table by token
 *     weight[e] = scale * expert_scale[e] * p[e] / (the sum of the chosen p, if normalized)
 *
 * With groups (DeepSeek-AI 2024, "DeepSeek-V3"), the choice is among the n_group_used groups whose
 * two best experts score most. The choice itself has no gradient.
 *
 * The weights multiply the experts' outputs as those are combined or, in Llama 4, their inputs as
 * those are dispatched. The node that applies them has the router as its second input. */
#include "nn/ops/op.h"

static void find_probabilities(const Node *node, const float *logits, float *p)
{
    const RouteOptions *options = node->options;
    floats_copy(p, logits, node->n_expert);
    for (size_t e = 0; options->root_softplus && e < node->n_expert; e++)
        p[e] = sqrtf(softplus(logits[e]));
    if (!options->sigmoid && !options->root_softplus)
        row_kernels()->softmax(p, node->n_expert, 1, 0);
    for (size_t e = 0; options->sigmoid && e < node->n_expert; e++)
        p[e] = sigmoid(logits[e]);
}

/* The indices of the k greatest scores, the greatest first. Of equal ones the earlier wins. */
static void top_k(const float *scores, size_t count, size_t k, uint32_t *best)
{
    for (uint32_t i = 0; i < count; i++) {
        size_t place = MIN(i, k);
        for (; place > 0 && scores[i] > scores[best[place - 1]]; place--)
            if (place < k)
                best[place] = best[place - 1];
        if (place < k)
            best[place] = i;
    }
}

static void mask_worse_groups(const RouteOptions *options, size_t n_expert, float *scores)
{
    size_t size = n_expert / options->n_group;
    g_autofree float *totals = g_new0(float, options->n_group);
    g_autofree uint32_t *ranking = g_new0(uint32_t, options->n_group);
    for (size_t group = 0; group < options->n_group; group++) {
        uint32_t best[2] = {0};
        top_k(scores + group * size, size, 2, best);
        totals[group] = scores[group * size + best[0]] + scores[group * size + best[1]];
    }
    top_k(totals, options->n_group, options->n_group, ranking);
    for (size_t rank = options->n_group_used; rank < options->n_group; rank++)
        for (size_t i = 0; i < size; i++)
            scores[ranking[rank] * size + i] = -INFINITY;
}

/* What divides the probabilities of the chosen experts. */
static float divisor_of(const Node *node, const float *p, const uint32_t *chosen)
{
    if (!((const RouteOptions *)node->options)->normalized)
        return 1;
    float sum = 1e-20F;
    for (size_t i = 0; i < node->width; i++)
        sum += p[chosen[i]];
    return sum;
}

static float scale_of(const OpCall *call, size_t expert)
{
    const RouteOptions *options = call->node->options;
    const float *expert_scales = options->table ? NULL : call->weights->values;
    return options->scale * (expert_scales ? expert_scales[expert] : 1);
}

typedef struct {
    const OpCall *call;
    uint32_t *chosen; /* [tokens, n_used] */
} ExpertChoice;

static void choose_experts(const void *context, size_t token)
{
    const ExpertChoice *choice = context;
    const OpCall *call = choice->call;
    const RouteOptions *options = call->node->options;
    size_t n_expert = call->node->n_expert, n_used = options->n_used;
    g_autofree float *p = g_new0(float, 2 * n_expert);
    float *scores = p + n_expert;
    find_probabilities(call->node, call->x[0] + token * n_expert, p);
    floats_copy(scores, p, n_expert);
    if (call->weights->bias)
        row_kernels()->add(scores, call->weights->bias, 1, n_expert);
    if (options->n_group > 1)
        mask_worse_groups(options, n_expert, scores);

    uint32_t *chosen = choice->chosen + token * n_used;
    if (!options->table)
        top_k(scores, n_expert, n_used, chosen);
    float divisor = divisor_of(call->node, p, chosen);
    for (size_t i = 0; i < n_used; i++)
        call->y[token * n_used + i] = scale_of(call, chosen[i]) * p[chosen[i]] / divisor;
}

static void sort_rows(const OpCall *call, const uint32_t *chosen)
{
    call->routing->n_expert = call->node->n_expert;
    call->routing->n_used = call->node->width;
    call->routing->length = call->length;
    routing_sort(call->routing, call->rows, chosen, call->y);
}

static bool look_up_experts(const OpCall *call, uint32_t *chosen, GError **error)
{
    size_t n_used = call->node->width;
    for (size_t i = 0; i < call->rows * n_used; i++) {
        float expert = call->weights->values[call->tokens[i / n_used] * n_used + i % n_used];
        if (!(expert >= 0 && expert < (float)call->node->n_expert))
            return status_fail(error,
                               "%s names the expert %g, and a block has %zu; download or convert "
                               "the model again",
                               call->weights->tensor->source_name, (double)expert,
                               call->node->n_expert);
        chosen[i] = (uint32_t)expert;
    }
    return true;
}

static bool route_forward(const OpCall *call, GError **error)
{
    const RouteOptions *options = call->node->options;
    g_autofree uint32_t *chosen = g_new0(uint32_t, call->rows * call->node->width);
    if (options->table && !look_up_experts(call, chosen, error))
        return false;
    if (!runtime_each_row(call->runtime, call->rows, choose_experts, &(ExpertChoice){call, chosen},
                          error))
        return false;
    sort_rows(call, chosen);
    return true;
}

static void route_backward_row(const void *context, size_t token)
{
    const OpCall *call = context;
    const RouteOptions *options = call->node->options;
    size_t n_expert = call->node->n_expert, n_used = options->n_used;
    g_autofree float *p = g_new0(float, 2 * n_expert);
    g_autofree uint32_t *chosen = g_new0(uint32_t, n_used);
    float *dp = p + n_expert;
    find_probabilities(call->node, call->x[0] + token * n_expert, p);
    for (size_t i = 0; i < n_used; i++)
        chosen[i] =
            (uint32_t)routing_expert_of(call->routing, call->routing->rows[token * n_used + i]);

    float divisor = divisor_of(call->node, p, chosen), through_divisor = 0;
    for (size_t i = 0; i < n_used; i++) {
        float direct = call->dy[token * n_used + i] * scale_of(call, chosen[i]) / divisor;
        dp[chosen[i]] += direct;
        through_divisor += direct * p[chosen[i]] / divisor;
    }
    for (size_t i = 0; options->normalized && i < n_used; i++)
        dp[chosen[i]] -= through_divisor;

    for (size_t e = 0; options->root_softplus && e < n_expert; e++)
        dp[e] *= p[e] > 0 ? sigmoid(call->x[0][token * n_expert + e]) / (2 * p[e]) : 0;
    if (!options->sigmoid && !options->root_softplus)
        row_kernels()->softmax_back(p, n_expert, 1, dp);
    for (size_t e = 0; options->sigmoid && e < n_expert; e++)
        dp[e] *= p[e] * (1 - p[e]);
    row_kernels()->add(call->dx[0] + token * n_expert, dp, 1, n_expert);
}

static bool route_backward(const OpCall *call, GError **error)
{
    return runtime_each_row(call->runtime, call->rows, route_backward_row, call, error);
}

Node *op_route(Graph *graph, Node *logits, RouteOptions options)
{
    static const Op op = {
        .forward = route_forward, .backward = route_backward, .backward_reads_x = true};
    size_t n_expert = logits->width;
    if (options.n_group > 1 &&
        (n_expert % options.n_group != 0 || n_expert < 2 * options.n_group ||
         options.n_group_used * (n_expert / options.n_group) < options.n_used))
        graph_complain(graph, "%zu of %zu experts cannot be chosen from %zu of %zu groups",
                       options.n_used, n_expert, options.n_group_used, options.n_group);
    Node node = {&op, .inputs = {logits}, options.n_used, .n_expert = n_expert};
    if (options.table)
        node.parameter.weight = graph_claim(
            graph, options.table, (Shape){2, {graph_network(graph)->n_vocab, options.n_used}});
    else if (options.expert_scales && graph_find(graph, options.expert_scales))
        node.parameter.weight = graph_claim(graph, options.expert_scales, (Shape){1, {n_expert}});
    if (options.bias && graph_find(graph, options.bias))
        node.parameter.bias = graph_claim(graph, options.bias, (Shape){1, {n_expert}});
    return graph_add(graph, node, &options, sizeof options);
}

static bool route_heads_forward(const OpCall *call, GError **error G_GNUC_UNUSED)
{
    size_t count = call->rows * call->node->width;
    g_autofree uint32_t *heads = g_new(uint32_t, count);
    for (size_t i = 0; i < count; i++) {
        heads[i] = (uint32_t)(i % call->node->width);
        call->y[i] = 1;
    }
    sort_rows(call, heads);
    return true;
}

static const Op OP_ROUTE_HEADS = {.forward = route_heads_forward};

/* Where a routed row of that width lies in its token's row: a head has a place of its own. */
static size_t column_of(const OpCall *call, const Node *router, size_t row, size_t width)
{
    return router->op == &OP_ROUTE_HEADS ? routing_expert_of(call->routing, row) * width : 0;
}

static void dispatch_row(const void *context, size_t row)
{
    const OpCall *call = context;
    size_t width = call->node->width;
    const float *token = call->x[0] + call->routing->tokens[row] * call->node->inputs[0]->width;
    floats_copy(call->y + row * width, token + column_of(call, call->node->router, row, width),
                width);
    if (call->x[1])
        row_kernels()->scale(call->y + row * width, width, call->routing->weights[row]);
}

static bool dispatch_forward(const OpCall *call, GError **error)
{
    return runtime_each_row(call->runtime, call->rows, dispatch_row, call, error);
}

static void dispatch_backward_token(const void *context, size_t token)
{
    const OpCall *call = context;
    size_t width = call->node->width, n_used = call->routing->n_used;
    float *dx = call->dx[0] + token * call->node->inputs[0]->width;
    for (size_t i = 0; i < n_used; i++) {
        size_t row = call->routing->rows[token * n_used + i];
        const float *dy = call->dy + row * width;
        row_kernels()->add(dx + column_of(call, call->node->router, row, width), dy,
                           call->x[1] ? call->routing->weights[row] : 1, width);
        if (call->x[1])
            call->dx[1][token * n_used + i] +=
                row_kernels()->dot(dy, call->x[0] + token * width, width);
    }
}

static bool dispatch_backward(const OpCall *call, GError **error)
{
    return runtime_each_row(call->runtime, call->sequences * call->length, dispatch_backward_token,
                            call, error);
}

const Op OP_DISPATCH = {
    .forward = dispatch_forward, .backward = dispatch_backward, .backward_reads_x = true};

static bool weighs_inputs(const Node *router)
{
    return router->options && ((const RouteOptions *)router->options)->weighs_inputs;
}

Node *op_dispatch(Graph *graph, Node *x, Node *router)
{
    size_t width = router->op == &OP_ROUTE_HEADS ? x->width / router->n_expert : x->width;
    const Node *weights = weighs_inputs(router) ? router : NULL;
    Node *node = graph_add(graph, (Node){&OP_DISPATCH, .inputs = {x, weights}, width}, NULL, 0);
    node->router = router;
    return node;
}

Node *op_dispatch_heads(Graph *graph, Node *x, size_t n_head)
{
    Node router = {&OP_ROUTE_HEADS, .width = n_head, .n_expert = n_head};
    return op_dispatch(graph, x, graph_add(graph, router, NULL, 0));
}

static void combine_token(const void *context, size_t token)
{
    const OpCall *call = context;
    const Node *router = call->node->inputs[0]->router;
    size_t width = call->node->inputs[0]->width;
    float *y = call->y + token * call->node->width;
    floats_zero(y, call->node->width);
    for (size_t i = token * router->width; i < (token + 1) * router->width; i++) {
        size_t row = call->routing->rows[i];
        row_kernels()->add(y + column_of(call, router, row, width), call->x[0] + row * width,
                           call->x[1] ? call->x[1][i] : 1, width);
    }
}

static bool combine_forward(const OpCall *call, GError **error)
{
    return runtime_each_row(call->runtime, call->rows, combine_token, call, error);
}

static void combine_backward_token(const void *context, size_t token)
{
    const OpCall *call = context;
    const Node *router = call->node->inputs[0]->router;
    size_t width = call->node->inputs[0]->width;
    for (size_t i = token * router->width; i < (token + 1) * router->width; i++) {
        size_t row = call->routing->rows[i];
        const float *dy =
            call->dy + token * call->node->width + column_of(call, router, row, width);
        if (call->x[1])
            call->dx[1][i] += row_kernels()->dot(dy, call->x[0] + row * width, width);
        floats_copy(call->dx[0] + row * width, dy, width);
        if (call->x[1])
            row_kernels()->scale(call->dx[0] + row * width, width, call->x[1][i]);
    }
}

static bool combine_backward(const OpCall *call, GError **error)
{
    return runtime_each_row(call->runtime, call->rows, combine_backward_token, call, error);
}

Node *op_combine(Graph *graph, Node *x)
{
    static const Op op = {.forward = combine_forward,
                          .backward = combine_backward,
                          .backward_reads_x = true,
                          .backward_replaces_x = true};
    const Node *router = x->router;
    size_t width = router->op == &OP_ROUTE_HEADS ? router->width * x->width : x->width;
    const Node *weights = weighs_inputs(router) ? NULL : router;
    Node *node = graph_add(graph, (Node){&op, .inputs = {x, weights}, width}, NULL, 0);
    node->router = NULL;
    return node;
}
