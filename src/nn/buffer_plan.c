/* Places a graph's values and gradients in one block of memory, so that those which are never
 * needed at the same time share it. The method is "greedy by size" (Pisarchyk and Lee 2020,
 * "Efficient memory management for deep neural net inference").
 *
 * Time goes in ticks. With n nodes:
 *
 *     0                  the graph's inputs are loaded
 *     1 + i              node i is computed
 *     n + 1              results are stored, and stored gradients are loaded
 *     3n - 2i            node i's gradient is shown to the observer
 *     3n - 2i + 1        node i's gradient is passed on to its inputs
 *     3n + 2             the inputs' gradients are stored
 */
#include "nn/ops/op.h"

#include <stdlib.h>

typedef struct Buffer Buffer;
struct Buffer {
    const Node *node;
    size_t birth, death; /* the first and last ticks at which it is needed */
    Buffer *host;        /* NULL, or the buffer whose place it takes over at its birth */
    bool is_taken_over;
    size_t size, offset;
};

static size_t backward_tick(const Graph *graph, size_t node)
{
    return 3 * graph->node_count - 2 * node + 1;
}

static void find_lifetimes(const Graph *graph, PassKind kind, Buffer *values, Buffer *gradients)
{
    size_t n = graph->node_count;
    for (size_t i = 0; i < n; i++) {
        const Node *node = graph->nodes[i];
        bool is_input = node->op == &OP_INPUT;
        size_t size = node->width * node_rows_per_token(node);
        size_t birth = is_input ? 0 : i + 1;
        size_t death = node->is_result ? n + 1 : MAX(i, node->last_use) + 1;
        values[i] = (Buffer){node, birth, death, .size = size};
        if (kind != PASS_BACKWARD)
            continue;
        birth = node_gradient_is_loaded(node) ? n + 1 : backward_tick(graph, node->last_use);
        death = is_input ? 3 * n + 2 : backward_tick(graph, i);
        gradients[i] = (Buffer){node, birth, death, .size = size};
        for (size_t k = 0; k < MAX_NODE_INPUTS && node->inputs[k]; k++) {
            Buffer *input = &values[node->inputs[k]->index];
            if (node->op->backward_reads_x)
                input->death = MAX(input->death, backward_tick(graph, i));
            else if (graph_group_of(graph, node))
                input->death = MAX(input->death, backward_tick(graph, i) - 1);
        }
    }
    for (size_t i = 0; i < graph->group_count; i++) {
        const LinearGroup *group = &graph->groups[i];
        Buffer *input = &values[group->input->index];
        Buffer *sum = &values[group->residual_out->index];
        if (!group->ends_sublayer)
            continue;
        input->death = MAX(input->death, group->end);
        if (group->residual_out->index + 1 < group->end)
            sum->death = MAX(sum->death, group->end + 1);
    }
}

/* Lets `heir` be computed in the place of a buffer with rows like its own that dies at its birth.
 */
static void take_over(Buffer *heir, Buffer *dying)
{
    if (heir->host || dying->is_taken_over || dying->death != heir->birth ||
        dying->node->width != heir->node->width || dying->node->router != heir->node->router)
        return;
    dying->is_taken_over = true;
    heir->host = dying->host ? dying->host : dying;
    heir->host->death = heir->death;
}

static void work_in_place(const Graph *graph, PassKind kind, Buffer *values, Buffer *gradients)
{
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i]->op->forward_row)
            take_over(&values[i], &values[graph->nodes[i]->inputs[0]->index]);

    for (size_t i = graph->node_count; kind == PASS_BACKWARD && i-- > 0;) {
        const Node *node = graph->nodes[i];
        const Node *const *inputs = node->inputs;
        if (node->op->backward_replaces_x)
            take_over(&gradients[inputs[0]->index], &values[inputs[0]->index]);
        /* A row function's gradients are finished aside, so they can replace anything it reads. */
        for (size_t k = 0; node->op->backward_row && k < MAX_NODE_INPUTS && inputs[k]; k++) {
            Buffer *gradient = &gradients[inputs[k]->index];
            take_over(gradient, &gradients[i]);
            take_over(gradient, &values[inputs[k]->index]);
        }
    }
}

static int largest_first(const void *left, const void *right)
{
    const Buffer *a = *(Buffer *const *)left, *b = *(Buffer *const *)right;
    if (a->size != b->size)
        return a->size > b->size ? -1 : 1;
    return a < b ? -1 : 1;
}

/* Gives each buffer the lowest offset that is free throughout its life. Returns the total. */
static size_t place(Buffer *buffers, size_t count)
{
    g_autofree Buffer **order = g_new(Buffer *, count);
    for (size_t i = 0; i < count; i++)
        order[i] = &buffers[i];
    qsort((void *)order, count, sizeof(Buffer *), largest_first);

    g_autoptr(GPtrArray) placed = g_ptr_array_new(); /* by offset */
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        Buffer *buffer = order[i];
        if (buffer->host)
            continue;
        for (guint k = 0; k < placed->len; k++) {
            const Buffer *other = placed->pdata[k];
            if (other->birth <= buffer->death && buffer->birth <= other->death &&
                other->offset < buffer->offset + buffer->size)
                buffer->offset = MAX(buffer->offset, other->offset + other->size);
        }
        guint rank = 0;
        while (rank < placed->len && ((Buffer *)placed->pdata[rank])->offset < buffer->offset)
            rank++;
        g_ptr_array_insert(placed, (gint)rank, buffer);
        total = MAX(total, buffer->offset + buffer->size);
    }
    return total;
}

static size_t *offsets_of(const Buffer *buffers, size_t count)
{
    size_t *offsets = g_new(size_t, count);
    for (size_t i = 0; i < count; i++)
        offsets[i] = buffers[i].host ? buffers[i].host->offset : buffers[i].offset;
    return offsets;
}

void graph_plan_buffers(Graph *graph)
{
    size_t n = graph->node_count;
    for (PassKind kind = 0; kind < PASS_KINDS; kind++) {
        g_autofree Buffer *values = g_new0(Buffer, 2 * n);
        Buffer *gradients = values + n;
        find_lifetimes(graph, kind, values, gradients);
        work_in_place(graph, kind, values, gradients);
        size_t floats = place(values, kind == PASS_BACKWARD ? 2 * n : n);
        graph->plans[kind] = (BufferPlan){offsets_of(values, n), offsets_of(gradients, n), floats};
    }
}
