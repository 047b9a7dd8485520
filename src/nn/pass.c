#include "nn/pass.h"

#include "nn/ops/ngrams.h"
#include "nn/ops/op.h"

bool block_read(Block *block, const Graph *graph, const Runtime *runtime, GError **error)
{
    if (block->capacity < graph->node_count) {
        block_clear(block);
        *block = (Block){graph, g_new0(Weights, graph->node_count), graph->node_count};
    }
    block->graph = graph;
    /* Memory that fits is reused. The rest goes first, so that two blocks are never held. */
    for (size_t i = 0; i < block->capacity; i++) {
        const ExportTensor *held = block->weights[i].tensor;
        const ExportTensor *next = i < graph->node_count ? graph->nodes[i]->parameter.weight : NULL;
        if (!held || !next || !shape_equal(&held->view->shape, &next->view->shape))
            weights_clear(&block->weights[i]);
    }
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        bool in_memory = node->parameter.weight && !node->op->reads_weights_lazily;
        if (in_memory ? !weights_read(&block->weights[i], node->parameter, runtime, error)
                      : !weights_open(&block->weights[i], node->parameter, error))
            return false;
    }
    return true;
}

void block_clear(Block *block)
{
    for (size_t i = 0; i < block->capacity; i++)
        weights_clear(&block->weights[i]);
    g_free(block->weights);
    *block = (Block){0};
}

uint64_t pass_token_bytes(const Network *network, PassKind kind)
{
    size_t floats = 0;
    for (size_t i = 0; i < network->block_count; i++)
        floats = MAX(floats, network->blocks[i].plans[kind].floats);
    return floats * sizeof(float);
}

static bool reserve(Pass *pass, size_t token_floats, GError **error)
{
    if (token_floats <= pass->token_floats)
        return true;
    g_free(pass->memory);
    pass->memory = runtime_floats(token_floats * pass->capacity * pass->length, error);
    pass->token_floats = pass->memory ? token_floats : 0;
    return pass->memory != NULL;
}

static bool set_max_length(Pass *pass, size_t max_length, GError **error)
{
    pass->max_length = max_length;
    if (!network_check_length(pass->network, max_length, error))
        return false;
    for (RopeKind kind = 0; kind < ROPE_KINDS; kind++) {
        g_free(pass->rope_tables[kind]);
        pass->rope_tables[kind] = rope_table(&pass->network->ropes[kind], max_length, error);
        if (!pass->rope_tables[kind])
            return false;
    }
    return true;
}

Pass *pass_new(const Network *network, PassKind kind, size_t sequences, size_t length,
               const Runtime *runtime, GError **error)
{
    g_autoptr(Pass) pass = g_new(Pass, 1);
    *pass = (Pass){network,
                   runtime,
                   kind,
                   sequences,
                   length,
                   .positions = g_new(uint32_t, sequences * length),
                   .routings = g_array_new(FALSE, TRUE, sizeof(Routing))};
    g_array_set_clear_func(pass->routings, (GDestroyNotify)routing_clear);
    if (!set_max_length(pass, length, error) ||
        !reserve(pass, pass_token_bytes(network, kind) / sizeof(float), error))
        return NULL;
    return g_steal_pointer(&pass);
}

bool pass_keep_caches(Pass *pass, size_t max_length, GError **error)
{
    pass->caches = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    for (size_t place = 0; place <= pass->network->block_count; place++) {
        const Graph *graph = place ? &pass->network->blocks[place - 1] : &pass->network->embedding;
        for (size_t i = 0; i < graph->node_count; i++) {
            size_t floats = cache_floats(&graph->nodes[i]->cache, max_length);
            if (floats == 0 || graph->nodes[i]->cache.owner)
                continue;
            float *cache = runtime_floats(pass->capacity * floats, error);
            if (!cache)
                return false;
            g_hash_table_insert(pass->caches, graph->nodes[i], cache);
        }
    }
    return set_max_length(pass, max_length, error);
}

void pass_free(Pass *pass)
{
    if (!pass)
        return;
    g_clear_pointer(&pass->caches, g_hash_table_unref);
    for (RopeKind kind = 0; kind < ROPE_KINDS; kind++)
        g_free(pass->rope_tables[kind]);
    g_array_unref(pass->routings);
    g_free(pass->positions);
    g_free(pass->memory);
    g_free(pass);
}

float *pass_values(const Pass *pass, const Node *node)
{
    size_t offset = pass->block->graph->plans[pass->kind].values[node->index];
    return pass->memory + offset * pass->capacity * pass->length;
}

float *pass_gradients(const Pass *pass, const Node *node)
{
    size_t offset = pass->block->graph->plans[PASS_BACKWARD].gradients[node->index];
    return pass->memory + offset * pass->capacity * pass->length;
}

static Routing *routing_of(const Pass *pass, const Node *router)
{
    return router ? &g_array_index(pass->routings, Routing, router->index) : NULL;
}

static size_t pass_rows(const Pass *pass, const Node *node)
{
    const Routing *routing = routing_of(pass, node->router);
    return routing ? routing->starts[routing->n_expert] : pass->sequences * pass->length;
}

bool pass_load(Pass *pass, const Block *block, const HiddenState *state, size_t first, size_t count,
               size_t position, GError **error)
{
    const Graph *graph = block->graph;
    pass->block = block;
    pass->first = first;
    pass->sequences = count;
    pass->loaded_at = pass->position = position;
    pass->tokens = state->tokens + first * pass->length;
    for (size_t i = 0; i < count * pass->length; i++)
        pass->positions[i] = (uint32_t)(pass->n_past + i % pass->length);
    g_array_set_size(pass->routings, MAX(pass->routings->len, (guint)graph->node_count));
    if (!reserve(pass, graph->plans[pass->kind].floats, error))
        return false;

    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        if ((i < position || node->op == &OP_INPUT) && node->last_use >= position &&
            !activations_read(hidden_state_find(state, node), first, count, pass_values(pass, node),
                              error))
            return false;
    }
    return true;
}

bool pass_store(const Pass *pass, HiddenState *state, GError **error)
{
    for (size_t i = pass->loaded_at; i < pass->position; i++) {
        const Node *node = pass->block->graph->nodes[i];
        if (node->op == &OP_INPUT || (!node->is_result && node->last_use < pass->position))
            continue;
        g_assert(!node->router);
        Activations *kept = hidden_state_reserve(state, node, pass->runtime, error);
        if (!kept ||
            !activations_write(kept, pass->first, pass->sequences, pass_values(pass, node), error))
            return false;
    }
    return true;
}

static size_t input_count(const Node *node)
{
    size_t count = 0;
    while (count < MAX_NODE_INPUTS && node->inputs[count])
        count++;
    return count;
}

static OpCall call_of(const Pass *pass, const Node *node)
{
    const Node *router = node->n_expert ? node : node->router;
    if (!router && node->inputs[0])
        router = node->inputs[0]->router;
    OpCall call = {node,
                   block_weights(pass->block, node),
                   pass->runtime,
                   pass_rows(pass, node),
                   pass->sequences,
                   pass->length,
                   pass->tokens,
                   pass->positions,
                   .y = pass_values(pass, node),
                   .routing = routing_of(pass, router),
                   .rope_tables = pass->rope_tables,
                   .n_past = pass->n_past,
                   .max_length = pass->max_length};
    for (size_t i = 0; i < input_count(node); i++)
        call.x[i] = pass_values(pass, node->inputs[i]);
    if (pass->caches)
        call.cache =
            g_hash_table_lookup(pass->caches, node->cache.owner ? node->cache.owner : node);
    return call;
}

static OpCall row_of(const OpCall *call, size_t row)
{
    const Node *node = call->node;
    OpCall one = *call;
    one.y += row * node->width;
    one.positions += node->router ? call->routing->tokens[row] : row;
    for (size_t i = 0; i < input_count(node); i++)
        one.x[i] += row * node->inputs[i]->width;
    return one;
}

static void forward_row(const void *context, size_t row)
{
    OpCall one = row_of(context, row);
    one.node->op->forward_row(&one);
}

static bool compute(const Pass *pass, const Node *node, GError **error)
{
    OpCall call = call_of(pass, node);
    if (node->op->forward_row)
        return runtime_each_row(pass->runtime, call.rows, forward_row, &call, error);
    return !node->op->forward || node->op->forward(&call, error);
}

bool pass_run(Pass *pass, size_t position, const InputObserver *observer, GError **error)
{
    const Graph *graph = pass->block->graph;
    for (; pass->position < position; pass->position++) {
        const Node *node = graph->nodes[pass->position];
        const LinearGroup *group = observer ? graph_group_of(graph, node) : NULL;
        if (group && group->position == pass->position) {
            GroupInputs inputs = pass_inputs(pass, group);
            if (!observer->see(observer->context, &inputs, error))
                return false;
        }
        if (!compute(pass, node, error))
            return false;
    }
    return true;
}

GroupInputs pass_inputs(const Pass *pass, const LinearGroup *group)
{
    const Node *input = group->input;
    return (GroupInputs){.block = pass->block,
                         .group = group,
                         .values = pass_values(pass, input),
                         .rows = pass_rows(pass, input),
                         .columns = input->width,
                         .routing = routing_of(pass, input->router)};
}

/* Computes the marked nodes from `begin` on, and those from there on that they depend on. */
static bool compute_marked(const Pass *pass, bool *marked, size_t begin, GError **error)
{
    const Graph *graph = pass->block->graph;
    for (size_t i = graph->node_count; i-- > begin;) {
        const Node *node = graph->nodes[i];
        for (size_t k = 0; marked[i] && k < input_count(node); k++)
            marked[node->inputs[k]->index] = true;
        if (marked[i] && node->router)
            marked[node->router->index] = true;
    }
    for (size_t i = begin; i < graph->node_count; i++)
        if (marked[i] && !compute(pass, graph->nodes[i], error))
            return false;
    return true;
}

bool pass_peek(Pass *pass, const Node *node, GError **error)
{
    g_autofree bool *marked = g_new0(bool, pass->block->graph->node_count);
    marked[node->index] = true;
    return compute_marked(pass, marked, pass->position, error);
}

bool pass_run_expert(Pass *pass, const LinearGroup *group, size_t expert, size_t count,
                     GError **error)
{
    const Node *router = group->input->router;
    g_autofree uint32_t *experts = g_new(uint32_t, count);
    for (size_t i = 0; i < count; i++)
        experts[i] = (uint32_t)expert;
    Routing *routing = routing_of(pass, router);
    routing->n_expert = router->n_expert;
    routing->n_used = 1;
    routing->length = count;
    routing_sort(routing, count, experts, NULL);
    for (size_t i = router->index; i <= group->input->index; i++) {
        const Node *node = pass->block->graph->nodes[i];
        if (node->router == router && !compute(pass, node, error))
            return false;
    }
    return true;
}

/* Whether `reader` is the first, on the way back, to give a gradient to one of its inputs. */
static bool starts_gradient(const Node *reader, const Node *input)
{
    return input->last_use == reader->index && !node_gradient_is_loaded(input);
}

/* A row's gradients are finished aside, and then replace or add to those in the buffers, which may
 * be the very ones that the operation reads. */
static void backward_row(const void *context, size_t row)
{
    const OpCall *call = context;
    const Node *node = call->node;
    size_t count = input_count(node), floats = 0;
    for (size_t i = 0; i < count; i++)
        floats += node->inputs[i]->width;
    g_autofree float *aside = g_new(float, floats);

    OpCall one = row_of(call, row);
    one.dy += row * node->width;
    for (size_t i = 0, at = 0; i < count; at += node->inputs[i++]->width)
        one.dx[i] = aside + at;
    node->op->backward_row(&one);
    for (size_t i = 0; i < count; i++) {
        size_t width = node->inputs[i]->width;
        if (starts_gradient(node, node->inputs[i]))
            floats_copy(call->dx[i] + row * width, one.dx[i], width);
        else
            row_kernels()->add(call->dx[i] + row * width, one.dx[i], 1, width);
    }
}

typedef struct {
    float *values;
    size_t width;
} ZeroedRows;

static void zero_row(const void *context, size_t row)
{
    const ZeroedRows *rows = context;
    floats_zero(rows->values + row * rows->width, rows->width);
}

static bool zero_gradient(const Pass *pass, const Node *node, GError **error)
{
    ZeroedRows rows = {pass_gradients(pass, node), node->width};
    return runtime_each_row(pass->runtime, pass_rows(pass, node), zero_row, &rows, error);
}

static bool show_gradient(const Pass *pass, const OpCall *call, const GradientObserver *observer,
                          GError **error)
{
    const Node *node = call->node;
    OutputGradients shown = {.block = pass->block,
                             .node = node,
                             .group = graph_group_of(pass->block->graph, node),
                             .first_token = pass->first * pass->length,
                             .rows = call->rows,
                             .inputs = call->x[0],
                             .gradients = call->dy,
                             .routing = call->routing};
    if (shown.group && observer->see_linear)
        return observer->see_linear(observer->context, &shown, error);
    if (!node_is_lookup(node) || !observer->see_lookup)
        return true;
    shown.indices = node_is_token_lookup(node) ? pass->tokens : pass->positions;
    g_autofree uint32_t *hashed = NULL;
    if (node_is_ngram_lookup(node)) {
        hashed = ngram_rows(node, pass->tokens, pass->sequences, pass->length);
        shown.indices = hashed;
        shown.rows *= node->width / call->weights->columns;
    }
    return observer->see_lookup(observer->context, &shown, error);
}

static bool propagate(const Pass *pass, const Node *node, const GradientObserver *observer,
                      GError **error)
{
    const Op *op = node->op;
    OpCall call = call_of(pass, node);
    call.dy = pass_gradients(pass, node);
    if (observer && !show_gradient(pass, &call, observer, error))
        return false;
    for (size_t i = 0; i < input_count(node); i++) {
        const Node *input = node->inputs[i];
        call.dx[i] = pass_gradients(pass, input);
        bool is_added_to = op->backward && !(i == 0 && op->backward_replaces_x);
        if (is_added_to && starts_gradient(node, input) && !zero_gradient(pass, input, error))
            return false;
    }
    if (op->backward_row)
        return runtime_each_row(pass->runtime, call.rows, backward_row, &call, error);
    return !op->backward || op->backward(&call, error);
}

bool pass_backward(Pass *pass, HiddenState *gradients, const GradientObserver *observer,
                   GError **error)
{
    const Graph *graph = pass->block->graph;
    g_autofree bool *needed = g_new0(bool, graph->node_count);
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        if (node->op->backward_reads_x || graph_group_of(graph, node))
            for (size_t k = 0; k < input_count(node); k++)
                needed[node->inputs[k]->index] = true;
    }
    if (!compute_marked(pass, needed, pass->position, error))
        return false;

    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        if (!node_gradient_is_loaded(node) || (!gradients && node == graph->output))
            continue;
        if (gradients ? !activations_read(gradients->slots[node->slot], pass->first,
                                          pass->sequences, pass_gradients(pass, node), error)
                      : !zero_gradient(pass, node, error))
            return false;
    }
    for (size_t i = graph->node_count; i-- > 0;)
        if (!propagate(pass, graph->nodes[i], observer, error))
            return false;
    for (size_t i = 0; gradients && i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        if (node->op == &OP_INPUT &&
            !activations_write(gradients->slots[node->slot], pass->first, pass->sequences,
                               pass_gradients(pass, node), error))
            return false;
    }
    return true;
}
