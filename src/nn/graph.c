#include "nn/graph.h"

#include "nn/ops/op.h"

Node *graph_add(Graph *graph, Node node, const void *options, size_t options_size)
{
    node.index = graph->node_count++;
    node.options = g_memdup2(options, options_size);
    node.slot = SLOT_NONE;
    node.router = node.inputs[0] ? node.inputs[0]->router : NULL;
    for (size_t i = 0; i < MAX_NODE_INPUTS && node.inputs[i]; i++) {
        Node *input = graph->nodes[node.inputs[i]->index];
        input->uses++;
        input->last_use = node.index;
    }
    graph->nodes = g_renew(Node *, graph->nodes, graph->node_count);
    graph->nodes[node.index] = g_memdup2(&node, sizeof node);
    return graph->nodes[node.index];
}

void graph_keep(Graph *graph, Node *node, int slot)
{
    node->slot = slot;
    node->is_result = true;
    if (slot == graph->residual_slot)
        graph->output = node;
}

/* Adds a linear node to the group of its kind and input, which may be a new one. */
static void join_group(Graph *graph, size_t first_group, const Node *linear, GroupKind kind)
{
    const Node *input = linear->inputs[0];
    size_t index = first_group;
    while (index < graph->group_count &&
           (graph->groups[index].input != input || graph->groups[index].kind != kind))
        index++;
    if (index == graph->group_count) {
        graph->groups = g_renew(LinearGroup, graph->groups, ++graph->group_count);
        graph->groups[index] =
            (LinearGroup){graph, kind, index, input, .position = linear->index, .n_matrix = 1};
    }
    LinearGroup *group = &graph->groups[index];
    g_assert(group->count < MAX_GROUP_LINEARS);
    group->linears[group->count++] = linear;
    if (kind != GROUP_ROUTED)
        return;
    group->n_matrix = input->router->n_expert;
    group->dispatch = input;
    while (group->dispatch->op != &OP_DISPATCH)
        group->dispatch = group->dispatch->inputs[0];
}

void graph_end_sublayer(Graph *graph, size_t begin, const Node *residual, const Node *change,
                        float gain)
{
    size_t first_group = graph->group_count, end = graph->node_count;
    for (size_t i = begin; i < end; i++) {
        const Node *node = graph->nodes[i];
        if (node->op == &OP_LINEAR)
            join_group(graph, first_group, node, GROUP_DENSE);
        else if (node->op == &OP_ROUTER_LINEAR)
            join_group(graph, first_group, node, GROUP_ROUTER);
        else if (node->op == &OP_EXPERT_LINEAR)
            join_group(graph, first_group, node, GROUP_ROUTED);
    }
    graph->nodes[end - 1]->slot = graph->residual_slot;
    const Node *sum = graph->nodes[end - 1];
    if (change && sum->op == &OP_NORM)
        sum = sum->inputs[0];
    for (size_t i = first_group; i < graph->group_count; i++) {
        LinearGroup *group = &graph->groups[i];
        for (size_t k = 0; k < group->count; k++)
            graph->weight_count += group->linears[k]->op->cost(group->linears[k], 1);
        group->begin = begin;
        group->end = end;
        group->residual_in = residual;
        group->residual_out = sum;
        group->ends_sublayer = i + 1 == graph->group_count;
        group->residual_gain = group->count == 1 && group->linears[0] == change ? gain : 0;
    }
}

void graph_clear(Graph *graph)
{
    for (size_t i = 0; i < graph->node_count; i++) {
        g_free(graph->nodes[i]->options);
        g_free(graph->nodes[i]);
    }
    g_free(graph->nodes);
    g_free(graph->groups);
    for (PassKind kind = 0; kind < PASS_KINDS; kind++) {
        g_free(graph->plans[kind].values);
        g_free(graph->plans[kind].gradients);
    }
}

uint64_t graph_cost(const Graph *graph, size_t length)
{
    uint64_t cost = 0;
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i]->op->cost)
            cost += graph->nodes[i]->op->cost(graph->nodes[i], length);
    return cost;
}

const LinearGroup *graph_group_of(const Graph *graph, const Node *node)
{
    for (size_t i = 0; i < graph->group_count; i++)
        for (size_t k = 0; k < graph->groups[i].count; k++)
            if (graph->groups[i].linears[k] == node)
                return &graph->groups[i];
    return NULL;
}

/* Whether `reader` alone reads these columns of `node`. Others may slice other columns out of it,
 * as they do from a fused matrix of queries, keys and values. */
static bool reads_alone(const Graph *graph, const Node *reader, const Node *node,
                        const uint32_t *columns, size_t count)
{
    g_autofree bool *taken = g_new0(bool, node->width);
    for (size_t i = 0; i < count; i++)
        taken[columns[i]] = true;
    size_t readers = 1;
    for (size_t i = node->index; i <= node->last_use; i++) {
        const Node *slice = graph->nodes[i];
        if (slice == reader || slice->op != &OP_SLICE || slice->inputs[0] != node)
            continue;
        readers++;
        for (uint32_t k = 0; k < slice->width; k++) {
            uint32_t column = k;
            OP_SLICE.proportional_to(slice, &column);
            if (taken[column])
                return false;
        }
    }
    return readers == node->uses && !node->is_result;
}

/* Follows the input's columns back through operations that are linear in them, to the weights that
 * made them. Nothing else may read those columns on the way, since it would see the scales. */
bool group_find_scale_source(const LinearGroup *group, ScaleSource *source)
{
    const Node *node = group->input;
    size_t count = node->width;
    if (group->kind != GROUP_DENSE || node->uses != group->count || node->is_result)
        return false;
    g_autofree uint32_t *columns = g_new(uint32_t, count);
    for (uint32_t i = 0; i < count; i++)
        columns[i] = i;

    while (node->op != &OP_LINEAR && node->op != &OP_NORM) {
        const Node *input = NULL;
        for (size_t i = 0; node->op->proportional_to && i < count; i++)
            input = node->op->proportional_to(node, &columns[i]);
        if (!input || !reads_alone(group->graph, node, input, columns, count))
            return false;
        node = input;
    }
    if (!node->parameter.weight)
        return false;

    /* The heads of a norm share its gains, so the group must take all of its columns. */
    size_t rows = node->op == &OP_NORM ? ((const NormOptions *)node->options)->dim : node->width;
    if (rows == 0 || (rows < node->width && count != node->width))
        return false;
    size_t first = rows, last = 0;
    for (size_t i = 0; i < count; i++) {
        columns[i] %= (uint32_t)rows;
        first = MIN(first, columns[i]);
        last = MAX(last, columns[i]);
    }
    for (size_t i = 0; i < count; i++)
        columns[i] -= (uint32_t)first;
    *source = (ScaleSource){node, first, last + 1 - first, g_steal_pointer(&columns)};
    return true;
}
